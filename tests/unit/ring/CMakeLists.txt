tensorheap_test(ring_test SOURCES extras_test.cpp model_test.cpp threads_test.cpp
                LIBRARIES tensorheap_base Threads::Threads)
