tensorheap_test(fit_test SOURCES fit_test.cpp record_test.cpp varying_test.cpp
                LIBRARIES tensorheap_base)
