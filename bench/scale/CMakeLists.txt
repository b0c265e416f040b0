add_executable(bench_scale main.cpp)
target_link_libraries(bench_scale PRIVATE tensorheap_bench)
