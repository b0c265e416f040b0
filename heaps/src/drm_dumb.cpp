// Dumb buffers of a DRM card, exported by PRIME. On many older boards they are the only contiguous
// memory that user space can get.
#include "drm_dumb.hpp"

#include <fcntl.h>
#include <xf86drm.h>

#include "dma_buf.hpp"
#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {
namespace {

// A buffer is asked for as a picture with rows this long, which no driver pads.
constexpr std::uint32_t dumb_row_bytes = 4096;

class DrmHeap final : public DescribedHeap {
 public:
  DrmHeap(HeapInfo info, UniqueFd card) : DescribedHeap(std::move(info)), card_(std::move(card)) {}

  Result<Allocation> allocate(const Request& request) override {
    if (request.size > info().max_buffer) {
      return fail(Code::exhausted, "a dumb buffer is smaller than 4 GiB");
    }
    TH_ASSIGN(UniqueFd fd, create(round_up(request.size, dumb_row_bytes) / dumb_row_bytes));
    TH_ASSIGN(Memory memory, adopt_dma_buf(std::move(fd), request.name));
    // Not every driver clears video memory.
    TH_TRY(zero_dma_buf(memory));
    return Allocation{std::move(memory)};
  }

 private:
  Result<UniqueFd> create(std::uint64_t rows) const {
    drm_mode_create_dumb dumb{
        .height = static_cast<std::uint32_t>(rows), .width = dumb_row_bytes / 4, .bpp = 32};
    if (drmIoctl(card_.get(), DRM_IOCTL_MODE_CREATE_DUMB, &dumb) != 0) {
      return fail_errno("cannot create a dumb buffer");
    }
    int fd = -1;
    const int status = drmPrimeHandleToFD(card_.get(), dumb.handle, DRM_CLOEXEC | DRM_RDWR, &fd);
    const int reason = errno;
    // The dma-buf outlives the handle.
    drm_mode_destroy_dumb destroy{.handle = dumb.handle};
    drmIoctl(card_.get(), DRM_IOCTL_MODE_DESTROY_DUMB, &destroy);
    if (status != 0) return fail_with_errno(reason, "cannot export a dumb buffer");
    return UniqueFd(fd);
  }

  UniqueFd card_;
};

}  // namespace

Opened open_drm(HeapInfo info) {
  const std::string path = "/dev/dri/" + device_of(info);
  TH_ASSIGN(UniqueFd card, open_node(path, O_RDWR));
  // The first to open a card becomes its master, which would lock a compositor out.
  drmDropMaster(card.get());
  // Before Linux 5.8 only root may give that up. But a second fd is no master while the first is
  // open, and closing the first frees the role.
  if (drmIsMaster(card.get()) != 0) {
    TH_ASSIGN(card, open_node(path, O_RDWR));
  }
  info.max_buffer = (std::uint64_t{1} << 32) - page_size();
  auto heap = std::make_unique<DrmHeap>(std::move(info), std::move(card));
  // Capability bits mislead: vgem makes dumb buffers without claiming to.
  if (const auto trial = heap->allocate({.name = "th:probe", .size = page_size()}); !trial) {
    return fail(Code::unsupported, "its driver shares no dumb buffers: ", trial.error().message);
  }
  return heap;
}

}  // namespace tensorheap::heaps
