if(NOT TENSORHEAP_DAEMON)
  return()
endif()

add_executable(fault_actor actor.cpp)
target_link_libraries(fault_actor PRIVATE tensorheap_test_support Threads::Threads)

# It replaces malloc, as the sanitizers do.
if(NOT TENSORHEAP_SANITIZE)
  foreach(program polled_frames polled_pipeline)
    add_executable(${program} ${program}.cpp counting.cpp
                   ${PROJECT_SOURCE_DIR}/bench/common/malloc_count.cpp)
    target_include_directories(${program} PRIVATE ${PROJECT_SOURCE_DIR}/bench)
    target_link_libraries(${program} PRIVATE tensorheap_test_support)
  endforeach()
endif()
