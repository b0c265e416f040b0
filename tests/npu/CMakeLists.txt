tensorheap_test(npu_test SOURCES npu_test.cpp
                LIBRARIES tensorheap_npu_objects tensorheap_test_support on_android)
