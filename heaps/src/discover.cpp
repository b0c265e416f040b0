// Finds the heaps of each kind, and applies the configuration to them.
#include "heaps/discover.hpp"

#include <unistd.h>

#include <algorithm>

#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "heaps/names.hpp"

namespace tensorheap::heaps {
namespace {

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

std::vector<const HeapKind*> kinds_by_cost() {
  std::vector<const HeapKind*> kinds;
  for (const auto kind : all_heap_kinds()) kinds.push_back(&kind());
  std::ranges::sort(kinds, {},
                    [](const HeapKind* kind) { return std::pair(kind->cost, kind->name); });
  return kinds;
}

/// "dma:" for "dma:<name>", and the whole of a name that is no pattern.
std::string_view prefix_of(const HeapKind& kind) {
  return kind.name.substr(0, kind.name.find('<'));
}

bool is_of_kind(std::string_view name, const HeapKind& kind) {
  if (kind.list_devices == nullptr) return name == kind.name;
  return name.starts_with(prefix_of(kind)) && name != prefix_of(kind);
}

/// "a, b and c".
std::string listed(std::vector<std::string> words) {
  const std::string last = std::move(words.back());
  words.pop_back();
  return words.empty() ? last : concat(join(words), " and ", last);
}

std::vector<std::string> heap_names(const HeapKind& kind,
                                    const std::map<std::string, Description>& descriptions) {
  if (kind.list_devices == nullptr) return {std::string(kind.name)};
  std::vector<std::string> names;
  for (const std::string& device : kind.list_devices()) {
    names.push_back(concat(prefix_of(kind), device));
  }
  // One that the configuration names is listed even if it is missing, with that as the reason.
  for (const auto& [name, description] : descriptions) {
    if (is_of_kind(name, kind) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

std::uint64_t half_of_ram() {
  return static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) / 2 * page_size();
}

void apply_description(HeapInfo& info, const Description& description) {
  Traits& traits = info.traits;
  traits.contiguous = description.contiguous.value_or(traits.contiguous);
  traits.below_4gib = description.below_4gib.value_or(traits.below_4gib);
  traits.cached = description.cached.value_or(traits.cached);
  info.cost = description.cost.value_or(info.cost + (traits.cached ? 0 : extra_cost_uncached) +
                                        (traits.below_4gib ? extra_cost_below_4gib : 0));
  info.huge_pages = info.huge_pages && description.huge_pages;
  if (!description.enabled) info.unusable = "the configuration has `enabled = false` for it";
}

std::unique_ptr<Heap> open_heap(const HeapKind& kind, const std::string& name,
                                const std::map<std::string, Description>& descriptions) {
  const bool configured = descriptions.contains(name);
  const Description description = configured ? descriptions.at(name) : Description{};
  HeapInfo info{.name = name, .limit = half_of_ram(), .cost = kind.cost};
  kind.describe(info, configured);
  apply_description(info, description);
  if (info.unusable.empty()) {
    Opened heap = kind.open(info);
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
  for (const HeapKind* kind : kinds_by_cost()) {
    for (const std::string& name : heap_names(*kind, descriptions)) {
      heaps.push_back(open_heap(*kind, name, descriptions));
    }
  }
  return heaps;
}

Result<> check_name(std::string_view name) {
  std::vector<std::string> names;
  for (const HeapKind* kind : kinds_by_cost()) {
    if (is_of_kind(name, *kind)) return {};
    names.push_back(quote(kind->name));
  }
  return fail(Code::unknown_heap, quote(name), " cannot name a heap. Heaps are ", listed(names),
              "; see `tensorheap heaps`");
}

Result<> check_takes_reserves(std::string_view name) {
  std::vector<std::string> prefixes;
  for (const HeapKind* kind : kinds_by_cost()) {
    if (!kind->takes_reserves) continue;
    if (is_of_kind(name, *kind)) return {};
    prefixes.emplace_back(prefix_of(*kind));
  }
  return fail(Code::unsupported, "only ", listed(prefixes), " heaps can have reserves");
}

}  // namespace tensorheap::heaps
