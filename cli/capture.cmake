include(CheckIncludeFileCXX)

if(TENSORHEAP_CAPTURE)
  check_include_file_cxx(linux/videodev2.h HAVE_VIDEODEV2)
endif()
tensorheap_choose_part(has_capture CAPTURE linux/videodev2.h HAVE_VIDEODEV2)

# A library of its own, so that leaving it out changes nothing else.
if(has_capture)
  add_library(tensorheap_capture OBJECT capture.cpp capture/camera.cpp capture/camera_publisher.cpp)
else()
  add_library(tensorheap_capture OBJECT capture/absent.cpp)
endif()
set_target_properties(tensorheap_capture PROPERTIES UNITY_BUILD ON)
target_link_libraries(tensorheap_capture PRIVATE tensorheap_cli_support tensorheap_client_static)
target_link_libraries(tensorheap_cli PRIVATE tensorheap_capture)
