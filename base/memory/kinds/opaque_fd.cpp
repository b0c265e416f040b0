// A GPU's own memory, as its driver exports it. Only that driver knows what the fd is, so its size
// and its device are taken from the description.
#include <linux/magic.h>

#include "error/fail.hpp"
#include "memory/kind.hpp"

namespace tensorheap {
namespace {

class OpaqueFdOps final : public KindOps {
 public:
  constexpr OpaqueFdOps()
      : KindOps(MemoryKind::opaque_fd, "opaque-fd", "opaque_fd",
                {.has_fds = true, .fixed_usage = true, .on_gpu = true}) {}

  /// Drivers use memfds, dma-bufs and their own device nodes.
  bool accepts(const FdType& type) const override { return type.file_system != SOCKFS_MAGIC; }
  bool recognisable() const override { return false; }

  Result<Memory> adopt(std::vector<UniqueFd> fds, std::uint64_t stated_size) const override {
    if (fds.size() != 1) {
      return fail(Code::protocol, "a GPU's memory comes in one fd, not ", fds.size());
    }
    return Memory(id, std::move(fds[0]), stated_size);
  }

  Result<Mapping> map(const Memory& /*memory*/,
                      const Mapping::Options& /*options*/) const override {
    return fail(Code::unsupported,
                "this memory is on a GPU, and the CPU cannot reach it. Use it there: for cuda:N by "
                "torch.from_dlpack() or cuda::pointer(), and for vulkan:N by the Vulkan adapter. "
                "To look at it, have the GPU copy it to a `host` buffer");
  }
};

}  // namespace

const KindOps& opaque_fd_kind() {
  static constexpr OpaqueFdOps kind;
  return kind;
}

}  // namespace tensorheap
