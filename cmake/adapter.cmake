include_guard(GLOBAL)

# tensorheap_adapter(NAME SOURCE...), in an adapter's folder, whose include/ is public. It makes:
#   tensorheap::NAME           libtensorheap-NAME.so, on top of libtensorheap.so
#   tensorheap_NAME_objects    the same code, for tests, which carry the client within them
function(tensorheap_adapter name)
  set(library tensorheap_${name})
  set(headers $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

  add_library(${library}_objects OBJECT ${ARGN})
  target_include_directories(${library}_objects PUBLIC ${headers}
                             PRIVATE $<TARGET_PROPERTY:tensorheap_client,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${library}_objects PRIVATE tl::expected)
  # As one unit it compiles several times faster, and is inlined across its files.
  set_target_properties(${library}_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(${library}_objects PRIVATE TENSORHEAP_VERSION="${PROJECT_VERSION}")

  add_library(${library} SHARED $<TARGET_OBJECTS:${library}_objects>)
  add_library(tensorheap::${name} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tensorheap-${name} EXPORT_NAME ${name}
                        LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN)
  tensorheap_soname(${library})
  target_include_directories(${library} PUBLIC ${headers}
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${library} PRIVATE -Wl,-Bsymbolic-functions)

  install(TARGETS ${library} EXPORT tensorheap
          LIBRARY COMPONENT adapters NAMELINK_COMPONENT headers)
  install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT headers)
endfunction()
