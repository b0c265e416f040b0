if(TARGET tensorheap::onnxruntime)
  add_executable(bench_onnxruntime inference.cpp)
  target_link_libraries(bench_onnxruntime PRIVATE tensorheap::onnxruntime)
endif()
