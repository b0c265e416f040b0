if(TARGET example_compute)
  tensorheap_test(vulkan_test SOURCES adapter_test.cpp
                  LIBRARIES example_compute add_shader tensorheap_test_support)
endif()
