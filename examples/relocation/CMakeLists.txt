add_executable(example_model_client client.cpp)
target_link_libraries(example_model_client PRIVATE tensorheap::client)

if(TARGET tensorheap::onnxruntime)
  add_executable(example_model_server server.cpp)
  target_link_libraries(example_model_server PRIVATE tensorheap::onnxruntime)
endif()
