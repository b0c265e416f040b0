# Filled in at install time, when the prefix is known for certain.
foreach(file tensorheapd.service tensorheap.tmpfiles)
  install(CODE "
    set(bin_dir \"${CMAKE_INSTALL_BINDIR}\")
    set(data_dir \"${CMAKE_INSTALL_DATADIR}\")
    cmake_path(ABSOLUTE_PATH bin_dir BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    cmake_path(ABSOLUTE_PATH data_dir BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${file}.in\" \"${CMAKE_CURRENT_BINARY_DIR}/${file}\" @ONLY)"
    COMPONENT daemon)
endforeach()

get_target_property(has_systemd tensorheap_systemd IS_PRESENT)
if(has_systemd)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorheapd.service tensorheapd.socket
                tensorheapd-fd.socket DESTINATION lib/systemd/system COMPONENT daemon)
endif()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorheap.tmpfiles
        DESTINATION lib/tmpfiles.d RENAME tensorheap.conf COMPONENT daemon)
install(FILES tensorheap.sysusers DESTINATION lib/sysusers.d RENAME tensorheap.conf COMPONENT daemon)
install(FILES 90-tensorheap.rules DESTINATION lib/udev/rules.d COMPONENT daemon)
install(FILES tensorheap.toml gpu.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/tensorheap COMPONENT daemon)
