tensorheap_test(fit_test SOURCES fit_test.cpp LIBRARIES tensorheap_base)
