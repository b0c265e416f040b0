tensorheap_test(memory_test SOURCES adopt_test.cpp LIBRARIES tensorheap_base)
