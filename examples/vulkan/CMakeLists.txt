if(TARGET example_compute)
  add_executable(example_vulkan_stage stage.cpp)
  target_link_libraries(example_vulkan_stage PRIVATE example_compute add_shader)
endif()
