if(NOT TARGET tensorheap_heaps)
  return()
endif()

# `./dev vm-test` runs this too, and then it finds the heaps of real drivers.
tensorheap_test(heaps_test SOURCES ahwb_test.cpp conformance_test.cpp gpu_bytes.cpp huge_pages_test.cpp
                LIBRARIES tensorheap_heaps tensorheap_gpu on_android ONLY_IN_VM "HugePages.AUdmabuf*")
target_compile_definitions(heaps_test PRIVATE TENSORHEAP_HAS_VULKAN=$<BOOL:${has_vulkan}>)
target_link_options(heaps_test PRIVATE LINKER:-rpath,${PROJECT_BINARY_DIR}/cuda)
add_dependencies(heaps_test cuda_double)
