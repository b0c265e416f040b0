// Ordinary memory. The client commits the pages, so that they are charged to its own cgroup.
#include "error/fail.hpp"
#include "heap_kind.hpp"

namespace tensorheap::heaps {
namespace {

class HostHeap final : public DescribedHeap {
 public:
  using DescribedHeap::DescribedHeap;

  Result<Allocation> allocate(const Request& request) override {
    TH_ASSIGN(UniqueFd fd, create_memfd(printable(request.name), request.size, request.sealable));
    return Allocation{Memory(MemoryKind::memfd, std::move(fd), request.size)};
  }
};

Opened open_host(HeapInfo info) { return std::make_unique<HostHeap>(std::move(info)); }

}  // namespace

const HeapKind& host_heap_kind() {
  static constexpr HeapKind kind{
      .name = "host",
      .cost = 0,
      .describe = [](HeapInfo& info, bool /*configured*/) { info.system_ram = true; },
      .open = open_host};
  return kind;
}

}  // namespace tensorheap::heaps
