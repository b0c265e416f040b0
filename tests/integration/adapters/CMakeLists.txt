# The adapters that need no outside library.
set(relocation_internals ${PROJECT_SOURCE_DIR}/adapters/relocation)

tensorheap_test(adapter_tests
                SOURCES c_pipeline_test.cpp c_test.cpp headers_test.cpp pool_test.cpp relocation_test.cpp
                LIBRARIES tensorheap_c_objects tensorheap_cuda_objects tensorheap_pool_objects
                          tensorheap_relocation_objects tensorheap_test_support on_android)
target_include_directories(adapter_tests PRIVATE ${relocation_internals}
                           ${PROJECT_SOURCE_DIR}/adapters/arena/include
                           ${PROJECT_SOURCE_DIR}/adapters/npu/include
                           ${PROJECT_SOURCE_DIR}/planner/include)

tensorheap_fuzzer(relocation_fuzzer SOURCES relocation_fuzzer.cpp
                  LIBRARIES tensorheap_relocation_objects tensorheap_client_static)
target_include_directories(relocation_fuzzer PRIVATE ${relocation_internals})

# tests/system/vm makes its program after this folder has been read.
function(tensorheap_add_adapters_to_vm_test)
  if(TARGET vm_test)
    target_sources(vm_test PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/dma_buf_test.cpp)
    target_link_libraries(vm_test PRIVATE tensorheap_pool_objects tensorheap_relocation_objects)
  endif()
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}/tests CALL tensorheap_add_adapters_to_vm_test)
