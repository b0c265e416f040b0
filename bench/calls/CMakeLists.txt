add_executable(bench_calls main.cpp costs.cpp patterns.cpp services.cpp ../common/malloc_count.cpp)
target_link_libraries(bench_calls PRIVATE bench_round_trips)
