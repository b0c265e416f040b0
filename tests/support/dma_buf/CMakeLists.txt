# A test links this, and has its daemon preload it.
add_library(dma_buf_stand_in SHARED stand_in.cpp)
target_include_directories(dma_buf_stand_in INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(dma_buf_stand_in PRIVATE ${CMAKE_DL_LIBS})
# It is called before a sanitizer has started.
target_compile_options(dma_buf_stand_in PRIVATE -fno-sanitize=all)
target_link_options(dma_buf_stand_in PRIVATE -fno-sanitize=all)
