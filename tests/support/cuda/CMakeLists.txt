# It has the real name and a directory to itself, so only a process that is pointed at it finds it.
add_library(cuda_double SHARED libcuda.cpp)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
