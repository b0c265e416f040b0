# One set of .proto files, generated twice: protobuf-c for the client library, which must not
# bring C++ protobuf into its host process, and C++ for the daemon and the CLI.
find_program(PROTOC protoc REQUIRED)

# tensorheap_generate_proto(VARIABLE LANGUAGE ROOT FILE...): adds the sources to VARIABLE. They go
# to the current binary folder. A target that compiles them must depend on `generated`.
function(tensorheap_generate_proto variable language root)
  set(suffixes .pb.cc .pb.h)
  if(language STREQUAL c)
    set(suffixes .pb-c.c .pb-c.h)
  elseif(language STREQUAL grpc)
    set(suffixes .grpc.pb.cc .grpc.pb.h)
    set(plugin --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  foreach(file IN LISTS ARGN)
    string(REGEX REPLACE "\\.proto$" "" stem ${file})
    list(TRANSFORM suffixes PREPEND ${CMAKE_CURRENT_BINARY_DIR}/${stem} OUTPUT_VARIABLE outputs)
    add_custom_command(
      OUTPUT ${outputs}
      COMMAND ${PROTOC} -I ${root} -I ${PROJECT_SOURCE_DIR}/proto ${plugin}
              --${language}_out=${CMAKE_CURRENT_BINARY_DIR} ${file}
      DEPENDS ${root}/${file} ${PROJECT_SOURCE_DIR}/proto/tensorheap/v1/types.proto)
    # Generated code is not ours to warn about, and its private names collide in a unity build.
    set_source_files_properties(${outputs} PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND ${variable} ${outputs})
  endforeach()
  set(${variable} ${${variable}} PARENT_SCOPE)
endfunction()

# tensorheap_proto_library(NAME SOURCE...): a library of generated sources.
function(tensorheap_proto_library name)
  add_custom_target(${name}_sources DEPENDS ${ARGN})
  add_dependencies(generated ${name}_sources)
  add_library(${name} STATIC ${ARGN})
  add_dependencies(${name} ${name}_sources)
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
endfunction()

set(client_protos tensorheap/v1/types.proto tensorheap/v1/allocator.proto
                  tensorheap/v1/fd_socket.proto)

pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
tensorheap_generate_proto(c_sources c ${CMAKE_CURRENT_SOURCE_DIR} ${client_protos})
tensorheap_proto_library(tensorheap_proto_c ${c_sources})
target_link_libraries(tensorheap_proto_c PUBLIC PkgConfig::protobuf_c)

if(TENSORHEAP_DAEMON)
  # Debian's protobuf has no CMake package. Newer ones need theirs, since pkg-config takes minutes
  # over abseil's dependencies. A conda environment that is merely on PATH is not meant.
  find_package(Protobuf CONFIG QUIET GLOBAL NO_SYSTEM_ENVIRONMENT_PATH)
  add_library(tensorheap_protobuf INTERFACE)
  if(Protobuf_FOUND)
    target_link_libraries(tensorheap_protobuf INTERFACE protobuf::libprotobuf)
  else()
    pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET GLOBAL protobuf)
    target_link_libraries(tensorheap_protobuf INTERFACE PkgConfig::protobuf)
  endif()
  tensorheap_generate_proto(cpp_sources cpp ${CMAKE_CURRENT_SOURCE_DIR} ${client_protos}
                            tensorheap/v1/inspector.proto)
  tensorheap_proto_library(tensorheap_proto_messages ${cpp_sources})
  target_link_libraries(tensorheap_proto_messages PUBLIC tensorheap_protobuf)

  add_library(tensorheap_proto STATIC convert.cpp logging.cpp)
  target_include_directories(tensorheap_proto PUBLIC include)
  target_link_libraries(tensorheap_proto PUBLIC tensorheap_proto_messages tensorheap_base)

  install(DIRECTORY tensorheap DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT headers)
endif()
