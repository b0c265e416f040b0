# Sources of memory. They know nothing of clients.
add_library(tensorheap_heaps STATIC src/ahwb.cpp src/discover.cpp src/dma_buf.cpp src/dma_heap.cpp
                                    src/host.cpp src/machine.cpp src/reserve.cpp src/udmabuf.cpp)
target_include_directories(tensorheap_heaps PUBLIC include)
target_link_libraries(tensorheap_heaps PUBLIC tensorheap_base)

pkg_check_modules(libdrm IMPORTED_TARGET GLOBAL libdrm)
if(libdrm_FOUND)
  target_sources(tensorheap_heaps PRIVATE src/drm_dumb.cpp)
  target_link_libraries(tensorheap_heaps PRIVATE PkgConfig::libdrm)
else()
  target_sources(tensorheap_heaps PRIVATE src/drm_absent.cpp)
endif()
