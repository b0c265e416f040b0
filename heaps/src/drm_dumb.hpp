#pragma once

#include "heap_kind.hpp"

namespace tensorheap::heaps {

/// In drm_dumb.cpp, or in drm_absent.cpp for a build without libdrm.
[[nodiscard]] Opened open_drm(HeapInfo info);

}  // namespace tensorheap::heaps
