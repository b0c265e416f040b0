if(TARGET demo_stages)
  add_library(demo_one_process MODULE one_process.cpp)
  target_link_libraries(demo_one_process PRIVATE demo_stages)
endif()
