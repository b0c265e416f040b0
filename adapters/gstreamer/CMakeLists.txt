pkg_check_modules(gstreamer QUIET IMPORTED_TARGET GLOBAL gstreamer-base-1.0>=1.20
                  gstreamer-allocators-1.0 gstreamer-video-1.0)
if(NOT gstreamer_FOUND)
  message(STATUS "Leaving out the GStreamer plugin: it needs libgstreamer-plugins-base1.0-dev 1.20")
  return()
endif()

add_library(tensorheap_gstreamer_objects OBJECT buffer_pool.cpp metadata.cpp frame_receiver.cpp memory.cpp
            frame_sender.cpp lender.cpp plugin.cpp properties.cpp sink.cpp source.cpp video.cpp)
target_include_directories(tensorheap_gstreamer_objects PRIVATE
                           $<TARGET_PROPERTY:tensorheap_client,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(tensorheap_gstreamer_objects PRIVATE TENSORHEAP_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorheap_gstreamer_objects PUBLIC PkgConfig::gstreamer tl::expected)
set_target_properties(tensorheap_gstreamer_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# In a folder of its own, since GStreamer loads every library on GST_PLUGIN_PATH.
add_library(tensorheap_gstreamer MODULE)
target_link_libraries(tensorheap_gstreamer PRIVATE tensorheap_gstreamer_objects tensorheap::client)
set_target_properties(tensorheap_gstreamer PROPERTIES OUTPUT_NAME gsttensorheap INSTALL_RPATH $ORIGIN/..
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gstreamer-1.0)
install(TARGETS tensorheap_gstreamer LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0
        COMPONENT adapters)
