pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)

add_library(tensorheap_config STATIC config.cpp document.cpp principals.cpp)
# Included as "config/config.hpp".
target_include_directories(tensorheap_config PUBLIC ..)
target_link_libraries(tensorheap_config PUBLIC tensorheap_heaps PRIVATE PkgConfig::tomlplusplus)
