# Sources of memory. They know nothing of clients.
file(GLOB kinds CONFIGURE_DEPENDS src/kinds/*.cpp)
add_library(tensorheap_heaps STATIC src/discover.cpp src/dma_buf.cpp src/machine.cpp src/reserve.cpp
                                    ${kinds})
tensorheap_list_files(tensorheap_heaps heap_kind.hpp tensorheap::heaps "const HeapKind&" heap_kind
                      ${kinds})
target_include_directories(tensorheap_heaps PUBLIC include PRIVATE src)
target_link_libraries(tensorheap_heaps PUBLIC tensorheap_base PRIVATE tensorheap_gpu)
target_compile_definitions(tensorheap_heaps PRIVATE TENSORHEAP_HAS_VULKAN=$<BOOL:${has_vulkan}>)

if(TENSORHEAP_DRM)
  pkg_check_modules(libdrm QUIET IMPORTED_TARGET GLOBAL libdrm)
endif()
tensorheap_choose_part(has_drm DRM libdrm libdrm_FOUND)
if(has_drm)
  target_sources(tensorheap_heaps PRIVATE src/drm_dumb.cpp)
  target_link_libraries(tensorheap_heaps PRIVATE PkgConfig::libdrm)
else()
  target_sources(tensorheap_heaps PRIVATE src/drm_absent.cpp)
endif()
