#include "heaps/discover.hpp"

#include <unistd.h>

#include "base/fail.hpp"

namespace tensorheap::heaps {
namespace {

class HostHeap final : public Heap {
 public:
  [[nodiscard]] const HeapInfo& info() const override { return info_; }

  Result<Allocation> allocate(const Request& request) override {
    TH_ASSIGN(UniqueFd fd, create_memfd(request.name, request.size, request.sealable));
    return Allocation{Memory(MemoryKind::memfd, std::move(fd), request.size)};
  }

 private:
  HeapInfo info_{.name = "host", .limit = sysconf(_SC_PHYS_PAGES) / 2 * page_size()};
};

}  // namespace

std::vector<std::unique_ptr<Heap>> discover(
    const std::map<std::string, Description>& /*descriptions*/) {
  std::vector<std::unique_ptr<Heap>> heaps;
  heaps.push_back(std::make_unique<HostHeap>());
  return heaps;
}

}  // namespace tensorheap::heaps
