if(NOT TARGET tensorheap_arena)
  return()
endif()

tensorheap_test(arena_test SOURCES arena_test.cpp LIBRARIES tensorheap_arena tensorheap_test_support)
