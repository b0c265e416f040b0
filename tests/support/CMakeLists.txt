add_library(tensorheap_test_support STATIC daemon.cpp)
target_include_directories(tensorheap_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tensorheap_test_support PUBLIC tensorheap_client_static GTest::gmock)

# A preset without a daemon of its own (tsan) tests its client against the release daemon.
set(daemon ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensorheapd)
if(TARGET tensorheapd)
  add_dependencies(tensorheap_test_support tensorheapd)
else()
  set(daemon ${PROJECT_SOURCE_DIR}/build/release/bin/tensorheapd)
endif()
file(RELATIVE_PATH daemon ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${daemon})
target_compile_definitions(tensorheap_test_support PRIVATE DAEMON_FROM_TEST="${daemon}")

add_subdirectory(android)
add_subdirectory(dma_buf)
add_subdirectory(cuda)
