// Which heaps there are, and what their memory is. The kernel tells only a heap's name, so the rest
// comes from naming customs and from the configuration.
#include "heaps/discover.hpp"

#include <unistd.h>

#include <algorithm>

#include "error/fail.hpp"
#include "kinds.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {
namespace {

constexpr int cost_of_system = 10;
constexpr int cost_of_udmabuf = 20;
constexpr int cost_of_cma = 40;
constexpr int cost_of_vendor_heap = 60;
constexpr int cost_of_drm = 70;
constexpr int cost_of_ahwb = 200;
constexpr int extra_cost_below_4gib = 15;
/// More than any cached dma-buf heap costs, since reading uncached memory is so slow.
constexpr int extra_cost_uncached = 100;

class UnusableHeap final : public DescribedHeap {
 public:
  using DescribedHeap::DescribedHeap;

  Result<Allocation> allocate(const Request& /*request*/) override {
    return fail(Code::unsupported, info().name, " cannot be used: ", info().unusable);
  }
};

struct Candidate {
  HeapInfo info;
  Opened (*open)(HeapInfo);
};

std::uint64_t half_of_ram() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) / 2 * page_size();
}

HeapInfo device_heap(std::string name, MemoryKind kind, int cost) {
  return {.name = std::move(name),
          .traits = {.kind = kind, .needs_sync = true},
          .limit = half_of_ram(),
          .cost = cost,
          .slow = true,
          .system_ram = true};
}

Candidate dma_heap_candidate(const std::string& node, bool described) {
  const std::string name = to_lower(node);
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  HeapInfo info = device_heap("dma:" + node, MemoryKind::dma_buf, cost_of_vendor_heap);
  info.system_ram = false;
  if (mentions("cma") || name == "reserved" || name == "default-pool") {
    info.traits.contiguous = true;
    info.cost = cost_of_cma;
    const std::uint64_t cma_kib = read_number("/proc/meminfo", "CmaTotal:").value_or(0);
    if (cma_kib != 0) info.limit = cma_kib * 1024;
  } else if (mentions("system")) {
    info.cost = cost_of_system;
    info.system_ram = true;
  }
  info.traits.cached = !mentions("uncached");
  info.traits.below_4gib = mentions("dma32");
  if (!described && (mentions("secure") || mentions("protected") || mentions("restricted"))) {
    info.unusable = concat("by its name, the CPU cannot touch its memory. To use it anyway, add ",
                           "[heaps.", quote(info.name), "] to the configuration");
  }
  return {info, open_dma_heap};
}

std::vector<Candidate> candidates(const std::map<std::string, Description>& descriptions) {
  std::vector<Candidate> found = {
      {{.name = "host", .limit = half_of_ram(), .system_ram = true}, open_host}};

  std::vector<std::string> dma_heaps = list_nodes("/dev/dma_heap");
  std::vector<std::string> cards = list_nodes("/dev/dri", "card");
  // One that the configuration names is listed even if it is missing, with that as the reason.
  for (const auto& [name, description] : descriptions) {
    if (!name.starts_with("dma:") && !name.starts_with("drm:")) continue;
    auto& nodes = name.starts_with("dma:") ? dma_heaps : cards;
    const std::string node = name.substr(4);
    if (std::ranges::find(nodes, node) == nodes.end()) nodes.push_back(node);
  }

  for (const std::string& node : dma_heaps) {
    found.push_back(dma_heap_candidate(node, descriptions.contains("dma:" + node)));
  }
  found.push_back({device_heap("udmabuf", MemoryKind::dma_buf, cost_of_udmabuf), open_udmabuf});
  for (const std::string& card : cards) {
    found.push_back({device_heap("drm:" + card, MemoryKind::dma_buf, cost_of_drm), open_drm});
    // Most drivers map dumb buffers write-combined.
    found.back().info.traits.cached = false;
  }
  found.push_back({device_heap("ahwb", MemoryKind::hardware_buffer, cost_of_ahwb), open_ahwb});
  return found;
}

void apply_description(HeapInfo& info, const Description& description) {
  Traits& traits = info.traits;
  traits.contiguous = description.contiguous.value_or(traits.contiguous);
  traits.below_4gib = description.below_4gib.value_or(traits.below_4gib);
  traits.cached = description.cached.value_or(traits.cached);
  // A DRM driver may need its syncs whatever the mapping is.
  if (info.name.starts_with("dma:")) traits.needs_sync = traits.cached;
  info.cost = description.cost.value_or(info.cost + (traits.cached ? 0 : extra_cost_uncached) +
                                        (traits.below_4gib ? extra_cost_below_4gib : 0));
  if (!description.enabled) info.unusable = "the configuration has `enabled = false` for it";
}

std::unique_ptr<Heap> open_heap(Candidate candidate, const Description& description) {
  HeapInfo& info = candidate.info;
  apply_description(info, description);
  if (info.unusable.empty()) {
    Opened heap = candidate.open(info);
    if (heap && description.reserves.empty()) return std::move(*heap);
    if (heap) return with_reserves(std::move(*heap), description.reserves);
    info.unusable = heap.error().message;
  }
  return std::make_unique<UnusableHeap>(std::move(info));
}

}  // namespace

std::vector<std::unique_ptr<Heap>> discover(
    const std::map<std::string, Description>& descriptions) {
  std::vector<std::unique_ptr<Heap>> heaps;
  for (Candidate& candidate : candidates(descriptions)) {
    const auto described = descriptions.find(candidate.info.name);
    heaps.push_back(open_heap(std::move(candidate),
                              described == descriptions.end() ? Description{} : described->second));
  }
  return heaps;
}

}  // namespace tensorheap::heaps
