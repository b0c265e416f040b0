# Sources of memory. They know nothing of clients.
add_library(tensorheap_heaps STATIC src/discover.cpp)
target_include_directories(tensorheap_heaps PUBLIC include)
target_link_libraries(tensorheap_heaps PUBLIC tensorheap_base)
