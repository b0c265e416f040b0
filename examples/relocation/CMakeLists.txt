add_executable(example_model_client client.cpp)
target_link_libraries(example_model_client PRIVATE tensorheap::relocation)

if(TARGET tensorheap::onnxruntime)
  add_executable(example_model_server server.cpp)
  target_link_libraries(example_model_server PRIVATE tensorheap::onnxruntime tensorheap::relocation)
endif()
