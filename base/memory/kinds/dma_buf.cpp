// The kernel's buffers for devices. CPU access to one is bracketed by cache syncs.
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>

#include "error/fail.hpp"
#include "memory/kind.hpp"

namespace tensorheap {
namespace {

Result<> sync_caches(const Memory& memory, std::uint64_t edge, bool write) {
  // A writer may read too, and a write to part of a stale cache line would undo a device's.
  dma_buf_sync request{.flags = edge | (write ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ)};
  for (const Memory::Segment& segment : memory.segments()) {
    while (ioctl(segment.fd.get(), DMA_BUF_IOCTL_SYNC, &request) != 0) {
      if (errno != EINTR && errno != EAGAIN) return fail_errno("cannot sync the CPU's caches");
    }
  }
  return {};
}

class DmaBufOps final : public KindOps {
 public:
  constexpr DmaBufOps()
      : KindOps(MemoryKind::dma_buf, "dma-buf", "dma_buf",
                {.has_fds = true,
                 .dma_buf = true,
                 .mappable = true,
                 .needs_sync = true,
                 .implicit_fences = true}) {}

  bool accepts(const FdType& type) const override { return type.file_system == DMA_BUF_MAGIC; }

  Result<std::byte*> begin_access(const Memory& memory, bool write,
                                  std::byte* mapped) const override {
    // The sync is only for caches. Waiting for devices is the caller's job, says linux/dma-buf.h.
    TH_TRY(memory.await_devices(write, Deadline(forever)));
    TH_TRY(sync_caches(memory, DMA_BUF_SYNC_START, write));
    return mapped;
  }

  Result<> end_access(const Memory& memory, bool write) const override {
    return sync_caches(memory, DMA_BUF_SYNC_END, write);
  }
};

}  // namespace

const KindOps& dma_buf_kind() {
  static constexpr DmaBufOps kind;
  return kind;
}

}  // namespace tensorheap
