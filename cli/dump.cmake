find_package(PNG REQUIRED)
target_link_libraries(tensorheap_cli PRIVATE PNG::PNG)
