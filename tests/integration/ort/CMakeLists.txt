# test_onnxruntime_cpp.py runs this program, since it needs models that Python writes.
if(TARGET tensorheap::onnxruntime AND NOT TENSORHEAP_SANITIZE MATCHES thread)
  add_executable(onnxruntime_tests frames_test.cpp onnxruntime_test.cpp)
  set_target_properties(onnxruntime_tests PROPERTIES UNITY_BUILD ON)
  target_link_libraries(onnxruntime_tests PRIVATE tensorheap_onnxruntime_objects
                        tensorheap_pool_objects tensorheap_test_support GTest::gmock_main)
endif()
