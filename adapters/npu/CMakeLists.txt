include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

# The runtimes are loaded with dlopen, so this builds without their SDKs.
tensorheap_adapter(npu neuron.cpp nnapi.cpp runtime.cpp)
target_link_libraries(tensorheap_npu PUBLIC tensorheap::client PRIVATE ${CMAKE_DL_LIBS})
