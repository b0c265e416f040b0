// A node of /dev/dma_heap. The kernel zeroes what it hands out.
#include <fcntl.h>
#include <linux/dma-heap.h>

#include <filesystem>

#include "dma_buf.hpp"
#include "error/fail.hpp"
#include "kinds.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {
namespace {

class DmaHeap final : public DescribedHeap {
 public:
  DmaHeap(HeapInfo info, UniqueFd node) : DescribedHeap(std::move(info)), node_(std::move(node)) {}

  Result<Allocation> allocate(const Request& request) override {
    dma_heap_allocation_data data{.len = request.size, .fd_flags = O_RDWR | O_CLOEXEC};
    if (control(node_.get(), DMA_HEAP_IOCTL_ALLOC, &data) != 0) {
      // CMA says EBUSY when it cannot move the pages that it has lent out.
      return fail_with_errno(errno == EBUSY ? ENOMEM : errno, "the kernel refused");
    }
    TH_ASSIGN(Memory memory, adopt_dma_buf(UniqueFd(static_cast<int>(data.fd)), request.name));
    return Allocation{std::move(memory)};
  }

 private:
  UniqueFd node_;
};

}  // namespace

Opened open_dma_heap(HeapInfo info) {
  const std::string path = "/dev/dma_heap/" + info.name.substr(info.name.find(':') + 1);
  // Raspberry Pi OS links vidbuf_cached to a heap. Used as one more, it would have a second limit.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  if (!error && target != path && target.parent_path() == "/dev/dma_heap") {
    return fail(Code::unsupported, "it is a link. Use dma:", target.filename().string());
  }
  TH_ASSIGN(UniqueFd node, open_node(path, O_RDONLY));
  return std::make_unique<DmaHeap>(std::move(info), std::move(node));
}

}  // namespace tensorheap::heaps
