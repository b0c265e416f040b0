find_package(GTest REQUIRED)
include(GoogleTest)

# Test code compiles several times faster unoptimised, and nothing here is timed.
add_compile_options(-O0)

# A cross build makes only the tests that are asked for.
set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ${CMAKE_CROSSCOMPILING})

add_custom_target(fuzzers)

# tensorheap_test(NAME SOURCES ... [LIBRARIES ...] [LABEL label] [ONLY_IN_VM pattern])
# The label is "quick" unless given; "full" runs under `./dev test --full`, "vm" in the VM.
function(tensorheap_test name)
  cmake_parse_arguments(arg "" "LABEL;ONLY_IN_VM" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT arg_LABEL)
    set(arg_LABEL quick)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       TEST_FILTER "*-${arg_ONLY_IN_VM}"
                       PROPERTIES LABELS ${arg_LABEL} TIMEOUT 300)
endfunction()

# tensorheap_fuzzer(NAME_fuzzer SOURCES ... [LIBRARIES ...])
# Outside the fuzz preset the sources are still compiled on request, so that lint sees them.
function(tensorheap_fuzzer name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(TENSORHEAP_FUZZ)
    add_executable(${name} ${arg_SOURCES})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${arg_SOURCES})
  endif()
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
endfunction()

tensorheap_add_folders()
