# The Debian packages, made by CPack. `./dev package` runs it.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGING_INSTALL_PREFIX /usr)
set(CPACK_PACKAGE_CONTACT "The tensorheap developers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_COMPONENTS_ALL daemon library headers adapters)
if(TARGET tensorheap_plan)
  list(APPEND CPACK_COMPONENTS_ALL plan)
endif()
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
if(EXISTS "${TARGET_ROOT}/shlibs")
  # dpkg knows nothing of the libraries that `./dev build-for` has unpacked.
  configure_file(${CMAKE_CURRENT_LIST_DIR}/cross-shlibdeps.sh.in packaging/cross-shlibdeps @ONLY)
  file(CONFIGURE OUTPUT packaging/cross.cmake
       CONTENT "set(SHLIBDEPS_EXECUTABLE \"${PROJECT_BINARY_DIR}/packaging/cross-shlibdeps\")")
  set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/packaging/cross.cmake)
endif()

set(CPACK_DEBIAN_DAEMON_PACKAGE_NAME tensorheap)
set(CPACK_DEBIAN_DAEMON_PACKAGE_SECTION admin)
# The unit reloads with /bin/kill, and the udev rules run setfacl.
set(CPACK_DEBIAN_DAEMON_PACKAGE_DEPENDS "acl, procps")
set(CPACK_DEBIAN_DAEMON_DESCRIPTION "The daemon, its command-line tool and its service units.")
set(CPACK_DEBIAN_DAEMON_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_LIST_DIR}/debian/postinst
    ${CMAKE_CURRENT_LIST_DIR}/debian/prerm ${CMAKE_CURRENT_LIST_DIR}/debian/postrm)
set(CPACK_DEBIAN_DAEMON_PACKAGE_RECOMMENDS "tensorheap-plan (= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_PLAN_PACKAGE_NAME tensorheap-plan)
set(CPACK_DEBIAN_PLAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PLAN_DESCRIPTION "The memory planner for TFLite and ONNX models, which `tensorheap plan` runs.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libtensorheap1)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The C++ client library.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SUGGESTS tensorheap)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

set(CPACK_DEBIAN_ADAPTERS_PACKAGE_NAME libtensorheap-adapters1)
set(CPACK_DEBIAN_ADAPTERS_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_ADAPTERS_DESCRIPTION "The C API, and adapters for runtimes.")
# Whoever uses an adapter has its runtime already, perhaps from outside Debian.
set(CPACK_DEBIAN_ADAPTERS_PACKAGE_SHLIBDEPS OFF)
set(CPACK_DEBIAN_ADAPTERS_PACKAGE_SUGGESTS gstreamer1.0-plugins-base)
# It takes over the C library and the GStreamer plugin. The other files of that package can stay, for
# the programs that need them.
set(CPACK_DEBIAN_ADAPTERS_PACKAGE_REPLACES libtensorheap-adapters0)
set(CPACK_MULTIARCH ${CMAKE_LIBRARY_ARCHITECTURE})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/place_plugins.cmake)
set(CPACK_DEBIAN_ADAPTERS_PACKAGE_DEPENDS "libtensorheap1 (= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_HEADERS_PACKAGE_NAME libtensorheap-dev)
set(CPACK_DEBIAN_HEADERS_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_HEADERS_DESCRIPTION "Headers, .proto files, and the CMake and pkg-config files.")
set(CPACK_DEBIAN_HEADERS_PACKAGE_DEPENDS
    "libtensorheap1 (= ${PROJECT_VERSION}), libtensorheap-adapters1 (= ${PROJECT_VERSION}), libexpected-dev")

include(CPack)
