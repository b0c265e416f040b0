include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

tensorheap_adapter(c buffers.cpp convert.cpp errors.cpp frames.cpp layouts.cpp services.cpp
                   streams.cpp)
# Its structs say their size or never grow, so programs of every release can load it. The file has
# the name that the first release gave it, so that an installation replaces that one.
set_target_properties(tensorheap_c PROPERTIES SOVERSION 0 VERSION ${PROJECT_VERSION})
# For the tables of options.
target_include_directories(tensorheap_c_objects PRIVATE ${PROJECT_SOURCE_DIR}/client)
target_link_libraries(tensorheap_c PRIVATE tensorheap::client ${CMAKE_DL_LIBS})
# It carries the CUDA adapter, so that a C program needs no other library.
target_sources(tensorheap_c PRIVATE $<TARGET_OBJECTS:tensorheap_cuda_objects>)
target_link_libraries(tensorheap_c_objects PUBLIC tensorheap_cuda_objects)
target_link_options(tensorheap_c PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tensorheap_c PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Relative to the file itself, so that the prefix can be chosen at install time.
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tensorheap-c.pc.in tensorheap-c.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorheap-c.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT headers)
