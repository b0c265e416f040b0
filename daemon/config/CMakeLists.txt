pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET GLOBAL tomlplusplus)

add_library(tensorheap_config STATIC config.cpp document.cpp mend.cpp principals.cpp syntax.cpp)
# As one unit, the header of toml++ is read once.
set_target_properties(tensorheap_config PROPERTIES UNITY_BUILD ON)
# Included as "config/config.hpp".
target_include_directories(tensorheap_config PUBLIC ..)
target_link_libraries(tensorheap_config PUBLIC tensorheap_heaps PRIVATE PkgConfig::tomlplusplus)
