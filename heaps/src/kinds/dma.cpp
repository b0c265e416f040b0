// A node of /dev/dma_heap. The kernel zeroes what it hands out.
#include <fcntl.h>
#include <linux/dma-heap.h>

#include <filesystem>

#include "dma_buf.hpp"
#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {
namespace {

constexpr int cost_of_system = 10;
constexpr int cost_of_cma = 40;
constexpr int cost_of_vendor_heap = 60;

class DmaHeap final : public DescribedHeap {
 public:
  DmaHeap(HeapInfo info, UniqueFd node) : DescribedHeap(std::move(info)), node_(std::move(node)) {}

  Result<Allocation> allocate(const Request& request) override {
    dma_heap_allocation_data data{.len = request.size, .fd_flags = O_RDWR | O_CLOEXEC};
    if (retry_ioctl(node_.get(), DMA_HEAP_IOCTL_ALLOC, &data) != 0) {
      // CMA says EBUSY when it cannot move the pages that it has lent out.
      return fail_with_errno(errno == EBUSY ? ENOMEM : errno, "the kernel refused");
    }
    TH_ASSIGN(Memory memory, adopt_dma_buf(UniqueFd(static_cast<int>(data.fd)), request.name));
    return Allocation{std::move(memory)};
  }

 private:
  UniqueFd node_;
};

/// The kernel tells only a heap's name, so this goes by the names that vendors use.
void describe_dma(HeapInfo& info, bool configured) {
  const std::string name = to_lower(device_of(info));
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  describe_driver_memory(info, MemoryKind::dma_buf);
  if (mentions("cma") || name == "reserved" || name == "default-pool") {
    info.traits.contiguous = true;
    info.cost = cost_of_cma;
    info.system_ram = false;
    const std::uint64_t cma_kib = read_number("/proc/meminfo", "CmaTotal:").value_or(0);
    if (cma_kib != 0) info.limit = cma_kib * 1024;
  } else if (!mentions("system")) {
    info.cost = cost_of_vendor_heap;
    info.system_ram = false;
  }
  info.traits.cached = !mentions("uncached");
  info.traits.below_4gib = mentions("dma32");
  if (!configured && (mentions("secure") || mentions("protected") || mentions("restricted"))) {
    info.unusable = concat("by its name, the CPU cannot touch its memory. To use it anyway, add ",
                           "[heaps.", quote(info.name), "] to the configuration");
  }
}

Opened open_dma_heap(HeapInfo info) {
  const std::string path = "/dev/dma_heap/" + device_of(info);
  // Raspberry Pi OS links vidbuf_cached to a heap. Used as one more, it would have a second limit.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::canonical(path, error);
  if (!error && target != path && target.parent_path() == "/dev/dma_heap") {
    return fail(Code::unsupported, "it is a link. Use dma:", target.filename().string());
  }
  TH_ASSIGN(UniqueFd node, open_node(path, O_RDONLY));
  return std::make_unique<DmaHeap>(std::move(info), std::move(node));
}

}  // namespace

const HeapKind& dma_heap_kind() {
  static constexpr HeapKind kind{.name = "dma:<name>",
                                 .cost = cost_of_system,
                                 .list_devices = [] { return list_nodes("/dev/dma_heap"); },
                                 .describe = describe_dma,
                                 .open = open_dma_heap,
                                 .takes_reserves = true};
  return kind;
}

}  // namespace tensorheap::heaps
