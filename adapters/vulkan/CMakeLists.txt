include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

if(NOT has_vulkan)
  return()
endif()

# The loader is opened at run time, or is the application's own.
tensorheap_adapter(vulkan context.cpp images.cpp imported.cpp importer.cpp work.cpp)
target_link_libraries(tensorheap_vulkan_objects PRIVATE tensorheap_gpu)
target_link_libraries(tensorheap_vulkan PUBLIC tensorheap::client PRIVATE ${CMAKE_DL_LIBS})
