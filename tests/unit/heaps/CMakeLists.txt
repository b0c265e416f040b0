if(NOT TARGET tensorheap_heaps)
  return()
endif()

# `./dev vm-test` runs this too, and then it finds the heaps of real drivers.
tensorheap_test(heaps_test SOURCES ahwb_test.cpp conformance_test.cpp huge_pages_test.cpp
                LIBRARIES tensorheap_heaps on_android)
