# Somebody else's project. The tests copy it out of the checkout.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(tensorheap GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${REVISION})
  FetchContent_MakeAvailable(tensorheap)
else()
  find_package(tensorheap 0.1 REQUIRED)
endif()

add_executable(pipeline pipeline.cpp)
target_link_libraries(pipeline PRIVATE tensorheap::client)
