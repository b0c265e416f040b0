add_executable(example_c example.c)
set_target_properties(example_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(example_c PRIVATE -Wpedantic)
target_link_libraries(example_c PRIVATE tensorheap::c)
