if(TARGET tensorheap::onnxruntime)
  add_executable(example_onnxruntime example.cpp)
  target_link_libraries(example_onnxruntime PRIVATE tensorheap::onnxruntime)
endif()
