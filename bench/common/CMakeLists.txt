# The benchmarks link the shared library, as users' programs do.
add_library(tensorheap_bench INTERFACE)
target_include_directories(tensorheap_bench INTERFACE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(tensorheap_bench INTERFACE tensorheap::client)
