# What the daemon and the client share. Only include/ is public.
find_package(tl-expected REQUIRED GLOBAL)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
file(GLOB kinds CONFIGURE_DEPENDS memory/kinds/*.cpp)
add_library(tensorheap_base STATIC ${sources} ${kinds})

# Adds to `target` a function, `all_<suffix>s()`, that lists `result NAME_<suffix>()` for each file
# NAME.cpp. A file cannot register itself, since the linker drops what nothing refers to.
function(tensorheap_list_files target header namespace result suffix)
  list(TRANSFORM ARGN REPLACE "^.*/([a-z_0-9]+)[.]cpp$" "\\1_${suffix}" OUTPUT_VARIABLE functions)
  list(TRANSFORM functions REPLACE ".+" "${result} \\0()" OUTPUT_VARIABLE declarations)
  list(JOIN declarations ";\n" declarations)
  list(JOIN functions ", " functions)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/list_of_files.cpp.in all_${suffix}s.cpp @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/all_${suffix}s.cpp)
endfunction()

tensorheap_list_files(tensorheap_base memory/kind.hpp tensorheap "const KindOps&" kind ${kinds})
target_include_directories(tensorheap_base PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_definitions(tensorheap_base PUBLIC TENSORHEAP_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorheap_base PUBLIC tl::expected ${CMAKE_DL_LIBS})
