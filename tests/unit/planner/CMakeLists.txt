if(NOT TARGET tensorheap_planner_static)
  return()
endif()

tensorheap_test(planner_test SOURCES packing_test.cpp csv_test.cpp LIBRARIES tensorheap_planner_static)

tensorheap_fuzzer(csv_reader_fuzzer SOURCES csv_reader_fuzzer.cpp LIBRARIES tensorheap_planner_static)
tensorheap_fuzzer(tflite_reader_fuzzer SOURCES tflite_reader_fuzzer.cpp
                  LIBRARIES tensorheap_planner_static)
if(TARGET tensorheap_onnx_reader)
  tensorheap_fuzzer(onnx_reader_fuzzer SOURCES onnx_reader_fuzzer.cpp LIBRARIES tensorheap_onnx_reader)
endif()
