find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
target_link_libraries(tensorheap_cli PRIVATE PNG::PNG ZLIB::ZLIB)
