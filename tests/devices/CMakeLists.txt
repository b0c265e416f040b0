tensorheap_test(devices_test SOURCES hardware_buffer_test.cpp import_test.cpp needs_test.cpp
                LIBRARIES tensorheap_test_support on_android)
