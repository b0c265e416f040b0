# Installs the client library with its CMake package and pkg-config file. Other folders install
# their own targets, in the components daemon, plan, library, headers and adapters.
include(CMakePackageConfigHelpers)

set(templates ${PROJECT_SOURCE_DIR}/packaging)
set(staged ${PROJECT_BINARY_DIR}/packaging)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensorheap)

install(TARGETS tensorheap_client EXPORT tensorheap
        LIBRARY COMPONENT library NAMELINK_COMPONENT headers)
install(DIRECTORY base/include/tensorheap client/include/tensorheap TYPE INCLUDE COMPONENT headers)
install(EXPORT tensorheap NAMESPACE tensorheap:: FILE tensorheap-targets.cmake
        DESTINATION ${package_dir} COMPONENT headers)

write_basic_package_version_file(${staged}/tensorheap-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${templates}/tensorheap-config.cmake ${staged}/tensorheap-config-version.cmake
        DESTINATION ${package_dir} COMPONENT headers)

# Paths are relative to the .pc file, so that it holds under any --prefix.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${templates}/tensorheap.pc.in ${staged}/tensorheap.pc @ONLY)
install(FILES ${staged}/tensorheap.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT headers)

if(PROJECT_IS_TOP_LEVEL AND TENSORHEAP_DAEMON AND NOT SKBUILD)
  install(FILES ${templates}/tensorheapd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8 COMPONENT daemon)
  install(DIRECTORY docs/ TYPE DOC COMPONENT daemon)
  include(${templates}/debian.cmake)
endif()
