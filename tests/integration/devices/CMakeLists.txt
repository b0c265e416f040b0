# The stand-ins are loaded into the daemon, which must be built with the same sanitizer.
if(NOT TARGET tensorheapd)
  return()
endif()

tensorheap_test(devices_test SOURCES hardware_buffer_test.cpp import_test.cpp needs_test.cpp
                LIBRARIES tensorheap_test_support on_android)
tensorheap_test(sync_failure_test SOURCES sync_failure_test.cpp
                LIBRARIES tensorheap_test_support dma_buf_stand_in)
tensorheap_test(device_pipeline_test SOURCES pipeline_test.cpp
                LIBRARIES tensorheap_test_support dma_buf_stand_in on_android)
