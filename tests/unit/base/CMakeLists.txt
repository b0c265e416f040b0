tensorheap_test(base_test SOURCES base_test.cpp LIBRARIES tensorheap_base)
