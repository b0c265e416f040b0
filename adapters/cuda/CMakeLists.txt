include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

tensorheap_adapter(cuda cuda.cpp)
target_link_libraries(tensorheap_cuda_objects PRIVATE tensorheap_gpu)
target_link_libraries(tensorheap_cuda PUBLIC tensorheap::client PRIVATE ${CMAKE_DL_LIBS})
