if(NOT TARGET tensorheap_config)
  return()
endif()

tensorheap_test(config_test SOURCES config_test.cpp errors_test.cpp LIBRARIES tensorheap_config)
tensorheap_fuzzer(config_fuzzer SOURCES config_fuzzer.cpp LIBRARIES tensorheap_config)
