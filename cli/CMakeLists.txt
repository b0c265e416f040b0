# Each .cpp file here is one command, which registers itself (see support/command.hpp). A command
# that needs more libraries links them to tensorheap_cli from a NAME.cmake file beside it.
find_package(CLI11 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/writer.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
add_executable(tensorheap_cli ${sources})
# Protobuf's headers are most of what a command costs to compile, so read them once for several.
set_target_properties(tensorheap_cli PROPERTIES OUTPUT_NAME tensorheap UNITY_BUILD ON
                                                UNITY_BUILD_BATCH_SIZE 12)
target_include_directories(tensorheap_cli PRIVATE .)
target_include_directories(tensorheap_cli SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(tensorheap_cli PRIVATE tensorheap_proto tensorheap_rpc tensorheap_client_static
                                             CLI11::CLI11)
# CLI11 takes several times as long to compile with optimisation, and runs once.
set_source_files_properties(support/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
install(TARGETS tensorheap_cli COMPONENT daemon)

file(GLOB additions CONFIGURE_DEPENDS *.cmake)
foreach(addition IN LISTS additions)
  include(${addition})
endforeach()
