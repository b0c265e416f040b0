find_package(CLI11 REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/writer.h REQUIRED)

# What tensorheap and tensorheap-plan share. It knows nothing of the daemon.
set(shared plan/arguments.cpp support/command.cpp support/command_line.cpp support/format.cpp
           support/json.cpp support/options.cpp support/program.cpp support/table.cpp
           support/terminal.cpp)
add_library(tensorheap_cli_support STATIC ${shared})
set_target_properties(tensorheap_cli_support PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tensorheap_cli_support PUBLIC .)
target_include_directories(tensorheap_cli_support SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(tensorheap_cli_support PUBLIC tensorheap_base CLI11::CLI11
                                             PRIVATE PkgConfig::utf8proc)
# CLI11 takes several times as long to compile with optimisation, and runs once.
set_source_files_properties(support/command_line.cpp support/options.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(TARGET tensorheap_onnx_reader)
  add_executable(tensorheap_plan plan/files.cpp plan/main.cpp plan/report.cpp plan/svg.cpp)
  set_target_properties(tensorheap_plan PROPERTIES OUTPUT_NAME tensorheap-plan UNITY_BUILD ON)
  target_link_libraries(tensorheap_plan PRIVATE tensorheap_cli_support tensorheap_onnx_reader)
  install(TARGETS tensorheap_plan COMPONENT plan)
endif()
if(NOT TENSORHEAP_DAEMON)
  return()
endif()

# Each .cpp file here is one command, which registers itself (see support/command.hpp). A command
# that needs more libraries links them to tensorheap_cli from a NAME.cmake file beside it.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp */*.cpp)
list(REMOVE_ITEM sources ${shared})
list(FILTER sources EXCLUDE REGEX "^(plan/|capture)")
add_executable(tensorheap_cli ${sources})
# Protobuf's headers are most of what a command costs to compile, so read them once for several.
set_target_properties(tensorheap_cli PROPERTIES OUTPUT_NAME tensorheap UNITY_BUILD ON
                                                UNITY_BUILD_BATCH_SIZE 12)
target_link_libraries(tensorheap_cli PRIVATE tensorheap_cli_support tensorheap_proto tensorheap_rpc
                                             tensorheap_client_static)
install(TARGETS tensorheap_cli COMPONENT daemon)

file(GLOB additions CONFIGURE_DEPENDS *.cmake)
foreach(addition IN LISTS additions)
  include(${addition})
endforeach()
