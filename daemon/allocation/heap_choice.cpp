#include "allocation/heap_choice.hpp"

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "layout/geometry.hpp"
#include "policy/access.hpp"

namespace tensorheap::daemon {

std::uint64_t capacity_for(const Fitted& fitted) {
  // No heap makes an empty buffer.
  const std::uint64_t size = saturating_add(fitted.size, spare_bytes(fitted.layout));
  return round_up(std::max<std::uint64_t>(size, 1), page_size());
}

Result<std::vector<heaps::Heap*>> suitable_heaps(const Ledger& ledger, const Client& client,
                                                 const Needs& needs) {
  std::vector<heaps::Heap*> suitable;
  bool forbidden = false;
  const auto objection = [&](const heaps::HeapInfo& info) -> std::optional<std::string> {
    if (const auto unmet = unmet_by_heap(needs, info.name, info.traits)) {
      return concat("does not meet the need for ", *unmet);
    }
    if (!info.unusable.empty()) return concat("is unusable: ", info.unusable);
    if (may_use_heap(ledger.config, client.record.credentials(), info.name)) return std::nullopt;
    forbidden = true;
    return concat("is closed to uid ", client.uid(), " by the daemon's configuration");
  };
  const auto is_hidden = [&](const heaps::HeapInfo& info) {
    return capabilities_of(info.traits.kind).on_gpu &&
           std::ranges::count(needs.heaps, info.name) == 0;
  };
  for (const auto& heap : ledger.heaps) {
    if (is_hidden(heap->info())) continue;
    if (heap->info().unusable.empty() && !objection(heap->info())) suitable.push_back(heap.get());
  }
  if (suitable.empty()) {
    std::vector<std::string> objections;
    objections.reserve(ledger.heaps.size());
    for (const auto& heap : ledger.heaps) {
      if (is_hidden(heap->info())) continue;
      objections.push_back(concat(heap->info().name, ' ', objection(heap->info()).value_or("")));
    }
    return fail(forbidden ? Code::permission_denied : Code::no_suitable_heap,
                "no heap meets the needs: ", join(objections, "; "), ". See `tensorheap heaps`");
  }
  // Reading uncached memory costs tens of milliseconds a frame, which outweighs a preference.
  const bool cpu_reads = needs.cpu == CpuAccess::read || needs.cpu == CpuAccess::read_write;
  const bool want_cached = needs.caching != Caching::prefer_uncached || cpu_reads;
  std::ranges::sort(suitable, {}, [&](const heaps::Heap* heap) {
    const auto place = std::ranges::find(ledger.heaps, heap, &std::unique_ptr<heaps::Heap>::get);
    return std::tuple(heap->info().traits.cached != want_cached, heap->info().cost, place);
  });
  return suitable;
}

}  // namespace tensorheap::daemon
