# One optional target per runtime. A folder whose library is missing skips itself.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM lists REPLACE "/CMakeLists.txt$" "" OUTPUT_VARIABLE folders)
if(NOT TARGET tensorheap_planner_static)
  list(REMOVE_ITEM folders arena)
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
