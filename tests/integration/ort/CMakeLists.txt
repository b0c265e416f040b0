# test_onnxruntime_cpp.py runs this program, since it needs models that Python writes.
if(TARGET tensorheap::onnxruntime AND NOT TENSORHEAP_SANITIZE MATCHES thread)
  add_executable(onnxruntime_tests onnxruntime_test.cpp)
  target_link_libraries(onnxruntime_tests PRIVATE tensorheap_onnxruntime_objects
                        tensorheap_pool_objects tensorheap_test_support GTest::gmock_main)
endif()
