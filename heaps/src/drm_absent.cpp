// Stands for drm_dumb.cpp in a build without libdrm.
#include "drm_dumb.hpp"
#include "error/fail.hpp"

namespace tensorheap::heaps {

// NOLINTNEXTLINE(performance-unnecessary-value-param): every kind of heap has this signature.
Opened open_drm(HeapInfo /*info*/) {
  return fail(
      Code::unsupported,
      "tensorheapd was built without DRM. Install libdrm, and build with -DTENSORHEAP_DRM=ON");
}

}  // namespace tensorheap::heaps
