# The stand-ins are loaded into the daemon, which must be built with the same sanitizer.
if(NOT TARGET tensorheapd)
  return()
endif()

tensorheap_test(npu_test SOURCES npu_test.cpp
                LIBRARIES tensorheap_npu_objects tensorheap_test_support on_android)
