find_package(Boost REQUIRED CONFIG)
find_package(spdlog REQUIRED)

add_library(tensorheap_grpcpp INTERFACE)
find_package(absl CONFIG REQUIRED GLOBAL NO_SYSTEM_ENVIRONMENT_PATH)
if(TARGET PkgConfig::protobuf)
  # Debian's gRPC. Its CMake package demands every plugin, and on Debian 13 pkg-config takes
  # minutes over abseil's dependencies.
  foreach(name grpc++ grpc gpr)
    find_library(${name}_LIBRARY ${name} REQUIRED NO_SYSTEM_ENVIRONMENT_PATH)
    target_link_libraries(tensorheap_grpcpp INTERFACE ${${name}_LIBRARY})
  endforeach()
else()
  find_package(gRPC CONFIG REQUIRED GLOBAL NO_SYSTEM_ENVIRONMENT_PATH)
  target_link_libraries(tensorheap_grpcpp INTERFACE gRPC::grpc++)
endif()
target_link_libraries(tensorheap_grpcpp INTERFACE absl::synchronization tensorheap_protobuf)

tensorheap_add_folders()

tensorheap_generate_proto(state_sources cpp ${CMAKE_CURRENT_SOURCE_DIR} ledger/state.proto)
tensorheap_proto_library(tensorheap_state ${state_sources})
target_link_libraries(tensorheap_state PUBLIC tensorheap_proto)
tensorheap_generate_proto(standard_sources cpp ${CMAKE_CURRENT_SOURCE_DIR} rpc/health.proto
                          rpc/reflection.proto)
tensorheap_proto_library(tensorheap_standard_messages ${standard_sources})
target_link_libraries(tensorheap_standard_messages PUBLIC tensorheap_protobuf)

# The rules and the saved state, which tests can drive without a socket.
file(GLOB ledger_sources CONFIGURE_DEPENDS
     allocation/*.cpp ledger/*.cpp persistence/*.cpp policy/*.cpp streams/*.cpp)
add_library(tensorheap_ledger STATIC ${ledger_sources})
target_include_directories(tensorheap_ledger PUBLIC .)
target_link_libraries(tensorheap_ledger PUBLIC tensorheap_state tensorheap_config tensorheap_systemd)

# Everything between a socket and the ledger, but for gRPC itself.
file(GLOB service_sources CONFIGURE_DEPENDS inspect/*.cpp service/*.cpp transport/*.cpp
     rpc/allocator.cpp rpc/call.cpp)
add_library(tensorheap_service STATIC ${service_sources})
target_link_libraries(tensorheap_service PUBLIC tensorheap_ledger tensorheap_metrics
                      PRIVATE spdlog::spdlog Threads::Threads)

add_library(tensorheap_grpc STATIC rpc/served_call.cpp rpc/server.cpp rpc/standard_methods.cpp
            rpc/user_server.cpp)
target_link_libraries(tensorheap_grpc PUBLIC tensorheap_service
                      PRIVATE tensorheap_standard_messages tensorheap_grpcpp)

file(GLOB process_sources CONFIGURE_DEPENDS process/*.cpp)
add_executable(tensorheapd main.cpp ${process_sources})
target_link_libraries(tensorheapd PRIVATE tensorheap_grpc Boost::headers)
install(TARGETS tensorheapd COMPONENT daemon)

# Protobuf's headers are most of what these files cost to compile, so read them once for several.
set_target_properties(tensorheap_ledger tensorheap_service tensorheap_grpc PROPERTIES UNITY_BUILD ON)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC takes a source file that a unity batch includes for a header.
  target_compile_options(tensorheapd PRIVATE -Wno-subobject-linkage)
endif()
