add_executable(example_pool example.cpp)
target_link_libraries(example_pool PRIVATE tensorheap::pool)
