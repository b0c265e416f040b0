// Dumb buffers of a DRM card. The allocation itself is in drm_dumb.cpp, since libdrm is optional.
#include "drm_dumb.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {

const HeapKind& drm_heap_kind() {
  static constexpr HeapKind kind{.name = "drm:<node>",
                                 .cost = 70,
                                 .list_devices = [] { return list_nodes("/dev/dri", "card"); },
                                 .describe =
                                     [](HeapInfo& info, bool /*configured*/) {
                                       describe_driver_memory(info, MemoryKind::dma_buf);
                                       // Most drivers map dumb buffers write-combined, and may need
                                       // their syncs all the same.
                                       info.traits.cached = false;
                                     },
                                 .open = open_drm,
                                 .takes_reserves = true};
  return kind;
}

}  // namespace tensorheap::heaps
