if(NOT TENSORHEAP_DAEMON)
  return()
endif()

add_executable(fault_actor actor.cpp)
target_link_libraries(fault_actor PRIVATE tensorheap_test_support Threads::Threads)

# It replaces malloc, as the sanitizers do.
if(NOT TENSORHEAP_SANITIZE)
  add_executable(polled_frames polled_frames.cpp)
  target_link_libraries(polled_frames PRIVATE tensorheap_test_support)
endif()
