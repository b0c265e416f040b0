// A memfd turned into a dma-buf, for kernels that have no system heap.
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>

#include "dma_buf.hpp"
#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "machine.hpp"
#include "memory/huge_pages.hpp"

namespace tensorheap::heaps {
namespace {

class UdmabufHeap final : public DescribedHeap {
 public:
  UdmabufHeap(HeapInfo info, UniqueFd node)
      : DescribedHeap(std::move(info)), node_(std::move(node)) {}

  Result<Allocation> allocate(const Request& request) override {
    if (request.size > info().max_buffer) {
      return fail(Code::exhausted, "a udmabuf is at most ", human_size(info().max_buffer),
                  ". Raise the kernel's udmabuf.size_limit_mb");
    }
    // The dma-buf pins the pages, so the memfd need not be kept.
    TH_ASSIGN(UniqueFd memfd, create_memfd(printable(request.name), request.size));
    const Memory pages(MemoryKind::memfd, std::move(memfd), request.size);
    if (!gives_huge_pages(info(), request.needs)) TH_TRY(forbid_huge_pages(pages));
    // Now, since pinned pages cannot be collapsed. The driver commits the rest.
    const std::uint64_t huge_bytes = commit_huge_pages(pages);
    const udmabuf_create create{.memfd = static_cast<std::uint32_t>(pages.fd()),
                                .flags = UDMABUF_FLAGS_CLOEXEC,
                                .size = request.size};
    UniqueFd fd(retry_ioctl(node_.get(), UDMABUF_CREATE, &create));
    if (!fd) return fail_errno("cannot create a udmabuf");
    TH_ASSIGN(Memory memory, adopt_dma_buf(std::move(fd), request.name));
    return Allocation{.memory = std::move(memory), .huge_bytes = huge_bytes};
  }

 private:
  UniqueFd node_;
};

void describe_udmabuf(HeapInfo& info, bool /*configured*/) {
  describe_driver_memory(info, MemoryKind::dma_buf);
  info.huge_pages = huge_page_size() != 0;
}

Opened open_udmabuf(HeapInfo info) {
  auto node = open_node("/dev/udmabuf", O_RDWR);
  if (!node && node.error().code == Code::not_found) {
    return fail(Code::not_found, "there is no /dev/udmabuf. Try `modprobe udmabuf`");
  }
  TH_TRY(node);
  constexpr std::uint64_t kernel_default_mib = 64;
  const auto limit_mib = read_number("/sys/module/udmabuf/parameters/size_limit_mb");
  info.max_buffer = limit_mib.value_or(kernel_default_mib) << 20;
  return std::make_unique<UdmabufHeap>(std::move(info), std::move(*node));
}

}  // namespace

const HeapKind& udmabuf_heap_kind() {
  static constexpr HeapKind kind{
      .name = "udmabuf", .cost = 20, .describe = describe_udmabuf, .open = open_udmabuf};
  return kind;
}

}  // namespace tensorheap::heaps
