pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET GLOBAL libnghttp2)

add_library(tensorheap_rpc STATIC session/channel.cpp)
target_include_directories(tensorheap_rpc PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(tensorheap_rpc PUBLIC tensorheap_base PRIVATE PkgConfig::nghttp2)

# For programs of this project, and for modules that must carry the client within them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
list(FILTER sources EXCLUDE REGEX session/channel.cpp)
add_library(tensorheap_client_static STATIC ${sources})
target_include_directories(tensorheap_client_static PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(tensorheap_client_static PUBLIC tensorheap_base PRIVATE tensorheap_rpc tensorheap_proto_c)
# As one unit it compiles several times faster, and the hand-off is inlined across its files.
set_target_properties(tensorheap_client_static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# libtensorheap.so
add_library(tensorheap_client SHARED $<TARGET_OBJECTS:tensorheap_client_static>
                                     $<TARGET_OBJECTS:tensorheap_base>)
add_library(tensorheap::client ALIAS tensorheap_client)
set_target_properties(tensorheap_client PROPERTIES OUTPUT_NAME tensorheap EXPORT_NAME client
                      LINKER_LANGUAGE CXX LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
tensorheap_soname(tensorheap_client)
target_compile_features(tensorheap_client PUBLIC cxx_std_20)
target_include_directories(tensorheap_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/base/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/base>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tensorheap_client PUBLIC tl::expected PRIVATE tensorheap_rpc tensorheap_proto_c)
target_link_options(tensorheap_client PRIVATE -Wl,-Bsymbolic-functions
                    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
