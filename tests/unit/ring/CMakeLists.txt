tensorheap_test(ring_test SOURCES extras_test.cpp model_test.cpp threads_test.cpp
                LIBRARIES tensorheap_base Threads::Threads)

# Relacy switches stacks and replaces the heap, and the sanitizers can follow neither.
if(TENSORHEAP_SANITIZE)
  return()
endif()
find_path(RELACY_INCLUDE_DIR relacy/relacy.hpp)
if(NOT RELACY_INCLUDE_DIR)
  add_test(NAME Ordering.NeedsRelacy COMMAND ${CMAKE_COMMAND} -E echo "Install relacy-dev")
  set_tests_properties(Ordering.NeedsRelacy PROPERTIES LABELS quick SKIP_REGULAR_EXPRESSION relacy)
  return()
endif()
tensorheap_test(ring_ordering_test LIBRARIES tensorheap_base
                SOURCES ordering/model.cpp ordering/modelled_ring.cpp ordering/ordering_test.cpp
                        ordering/scenarios.cpp)
target_include_directories(ring_ordering_test SYSTEM PRIVATE ${RELACY_INCLUDE_DIR})
# Each of these has macros that must not reach the others.
set_target_properties(ring_ordering_test PROPERTIES UNITY_BUILD OFF)
