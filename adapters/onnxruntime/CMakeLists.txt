include(${PROJECT_SOURCE_DIR}/cmake/adapter.cmake)

# build/conda is where `./dev test --full` and `./dev bench` link conda-forge's build.
set(places ${ONNXRUNTIME_ROOT} $ENV{ONNXRUNTIME_ROOT} ${PROJECT_SOURCE_DIR}/build/conda)
find_path(ort_include onnxruntime_c_api.h HINTS ${places} NO_CACHE
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime)
find_library(ort_library onnxruntime HINTS ${places} PATH_SUFFIXES lib lib64 NO_CACHE)
if(NOT ort_include OR NOT ort_library)
  message(STATUS "Leaving out the ONNX Runtime adapter: no ONNX Runtime found. Set ONNXRUNTIME_ROOT")
  return()
endif()

# conda-forge's build needs the newer libstdc++ beside it, so the linker must look there first.
file(REAL_PATH ${ort_library} ort_library)
file(REAL_PATH ${ort_include} ort_include)
cmake_path(GET ort_library PARENT_PATH ort_library_dir)
add_library(tensorheap_ort SHARED IMPORTED GLOBAL)
set_target_properties(tensorheap_ort PROPERTIES IMPORTED_LOCATION ${ort_library}
                      INTERFACE_INCLUDE_DIRECTORIES ${ort_include}
                      INTERFACE_LINK_DIRECTORIES ${ort_library_dir})

tensorheap_adapter(onnxruntime allocator.cpp api.cpp binding.cpp frames.cpp side.cpp)
target_link_libraries(tensorheap_onnxruntime_objects PUBLIC tensorheap_ort tensorheap_pool_objects)
target_link_libraries(tensorheap_onnxruntime PUBLIC tensorheap::pool $<BUILD_INTERFACE:tensorheap_ort>)
