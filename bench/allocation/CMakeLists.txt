add_executable(bench_allocation main.cpp broker.cpp)
target_link_libraries(bench_allocation PRIVATE tensorheap_bench)
add_executable(bench_fresh fresh.cpp broker.cpp)
target_link_libraries(bench_fresh PRIVATE tensorheap_bench)

add_executable(bench_footprint footprint.cpp)
target_link_libraries(bench_footprint PRIVATE tensorheap_bench)
add_executable(bench_footprint_baseline baseline.cpp)
