find_package(Boost REQUIRED CONFIG)
find_package(spdlog REQUIRED)
pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET grpc++)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_path(GRPC_PROTOS grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

tensorheap_add_folders()

tensorheap_generate_proto(state_sources cpp ${CMAKE_CURRENT_SOURCE_DIR} ledger/state.proto)
tensorheap_proto_library(tensorheap_state ${state_sources})
target_link_libraries(tensorheap_state PUBLIC tensorheap_proto)
tensorheap_generate_proto(health_sources cpp ${GRPC_PROTOS} grpc/health/v1/health.proto)
tensorheap_proto_library(tensorheap_health ${health_sources})
target_link_libraries(tensorheap_health PUBLIC PkgConfig::protobuf)

# The rules and the saved state, which tests can drive without a socket.
file(GLOB ledger_sources CONFIGURE_DEPENDS
     allocation/*.cpp ledger/*.cpp persistence/*.cpp policy/*.cpp streams/*.cpp)
add_library(tensorheap_ledger STATIC ${ledger_sources})
target_include_directories(tensorheap_ledger PUBLIC .)
target_link_libraries(tensorheap_ledger PUBLIC tensorheap_state tensorheap_config)

# Everything between a socket and the ledger, but for gRPC itself.
file(GLOB service_sources CONFIGURE_DEPENDS inspect/*.cpp service/*.cpp transport/*.cpp
     rpc/allocator.cpp rpc/call.cpp)
add_library(tensorheap_service STATIC ${service_sources})
target_link_libraries(tensorheap_service PUBLIC tensorheap_ledger tensorheap_metrics
                      PRIVATE spdlog::spdlog Threads::Threads)

file(GLOB process_sources CONFIGURE_DEPENDS process/*.cpp)
add_executable(tensorheapd main.cpp rpc/server.cpp rpc/tuning.cpp ${process_sources})
target_link_libraries(tensorheapd PRIVATE tensorheap_service tensorheap_health Boost::headers
                      ${GRPC_REFLECTION} PkgConfig::grpcpp)
install(TARGETS tensorheapd COMPONENT daemon)

# Protobuf's headers are most of what these files cost to compile, so read them once for several.
set_target_properties(tensorheap_ledger tensorheap_service PROPERTIES UNITY_BUILD ON)
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC takes a source file that a unity batch includes for a header.
  target_compile_options(tensorheapd PRIVATE -Wno-subobject-linkage)
endif()
