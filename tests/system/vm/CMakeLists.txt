if(NOT TARGET tensorheap_cli)
  return()
endif()

# `./dev vm-test` runs this program in the guest, so CTest is not told of it.
add_executable(vm_test camera_test.cpp coherence_test.cpp drivers.cpp heap_choice_test.cpp
                       pipeline_test.cpp reserve_test.cpp service_test.cpp)
target_link_libraries(vm_test PRIVATE tensorheap_test_support tensorheap_heaps GTest::gmock_main)

add_custom_target(vm_tests)
add_dependencies(vm_tests vm_test heaps_test tensorheap_cli)

if(TARGET example_compute)
  add_executable(vm_vulkan_test drivers.cpp vulkan_fence_test.cpp ../../integration/vulkan/adapter_test.cpp)
  target_link_libraries(vm_vulkan_test PRIVATE example_compute add_shader tensorheap_test_support
                                               tensorheap_heaps GTest::gmock_main)
endif()
