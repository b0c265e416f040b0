add_library(bench_round_trips STATIC floors.cpp rounds.cpp streams.cpp)
target_link_libraries(bench_round_trips PUBLIC tensorheap_bench)

find_package(iceoryx_posh QUIET)
if(NOT iceoryx_posh_FOUND)
  return()
endif()
add_executable(bench_handoff main.cpp fan_out.cpp fences.cpp iceoryx.cpp paced.cpp)
target_link_libraries(bench_handoff PRIVATE bench_round_trips iceoryx_posh::iceoryx_posh)
