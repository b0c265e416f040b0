if(NOT TARGET tensorheap_proto)
  return()
endif()

tensorheap_test(fields_test SOURCES fields_test.cpp LIBRARIES tensorheap_proto)
