// Ordinary memory. The client commits the pages, so that they are charged to its own cgroup.
#include "error/fail.hpp"
#include "kinds.hpp"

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

}  // namespace

Opened open_host(HeapInfo info) { return std::make_unique<HostHeap>(std::move(info)); }

}  // namespace tensorheap::heaps
