// Ordinary memory. The client commits the pages, so that they are charged to its own cgroup.
#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "memory/huge_pages.hpp"

namespace tensorheap::heaps {
namespace {

class HostHeap final : public DescribedHeap {
 public:
  using DescribedHeap::DescribedHeap;

  Result<Allocation> allocate(const Request& request) override {
    TH_ASSIGN(UniqueFd fd, create_memfd(printable(request.name), request.size, request.sealable));
    Memory memory(MemoryKind::memfd, std::move(fd), request.size);
    if (!gives_huge_pages(info(), request.needs)) TH_TRY(forbid_huge_pages(memory));
    return Allocation{std::move(memory)};
  }
};

void describe_host(HeapInfo& info, bool /*configured*/) {
  info.system_ram = true;
  info.huge_pages = huge_page_size() != 0;
}

Opened open_host(HeapInfo info) { return std::make_unique<HostHeap>(std::move(info)); }

}  // namespace

const HeapKind& host_heap_kind() {
  static constexpr HeapKind kind{
      .name = "host", .cost = 0, .describe = describe_host, .open = open_host};
  return kind;
}

}  // namespace tensorheap::heaps
