add_executable(bench_pool pool.cpp)
target_link_libraries(bench_pool PRIVATE tensorheap::pool Threads::Threads)
