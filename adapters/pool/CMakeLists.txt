include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

tensorheap_adapter(pool pages.cpp pool.cpp pool_core.cpp shard.cpp)
target_link_libraries(tensorheap_pool PUBLIC tensorheap::client)
