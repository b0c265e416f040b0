tensorheap_test(huge_pages_test SOURCES adapters_test.cpp
                LIBRARIES tensorheap_c_objects tensorheap_cuda_objects tensorheap_pool_objects tensorheap_test_support)
