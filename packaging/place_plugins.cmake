# Run by CPack before it packs. Debian's GStreamer looks only in the multiarch directory.
file(GLOB folders ${CPACK_TEMPORARY_DIRECTORY}/adapters/usr/lib/gstreamer-1.0)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH libraries)
  file(MAKE_DIRECTORY ${libraries}/${CPACK_MULTIARCH})
  file(RENAME ${folder} ${libraries}/${CPACK_MULTIARCH}/gstreamer-1.0)
endforeach()
