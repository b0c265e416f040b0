#include "ledger/stock.hpp"

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "ledger/buffers.hpp"
#include "ledger/limits.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

bool same_order(const Order& a, const Order& b) {
  return a.payer == b.payer && a.purpose == b.purpose && a.count == b.count &&
         a.fitted.size == b.fitted.size && a.fitted.needs == b.fitted.needs &&
         to_proto(a.fitted.layout).SerializeAsString() ==
             to_proto(b.fitted.layout).SerializeAsString();
}

Usage usage_of(const Order& order) {
  return {.bytes = saturating_multiply(capacity_for(order.fitted), order.count),
          .buffers = order.count,
          .fds = order.count,
          .record_bytes = to_proto(order.fitted.layout).ByteSizeLong() * order.count};
}

void give_back(Lot& lot) {
  for (heaps::Allocation& allocation : lot.allocations) {
    if (allocation.reserved) lot.heap->recycle(std::move(allocation.memory));
  }
  lot.allocations.clear();
}

std::string cannot_allocate(const Order& order, const std::string& heap) {
  const std::string each = human_size(capacity_for(order.fitted));
  return concat("cannot allocate ",
                order.count == 1 ? each
                                 : concat(human_size(usage_of(order).bytes), " (", order.count,
                                          " buffers of ", each, ')'),
                order.name.empty() ? "" : concat(" for ", quote(order.name)), " from ", heap, ": ");
}

}  // namespace

std::uint64_t capacity_for(const Fitted& fitted) {
  // XNNPACK reads up to 16 bytes past a tensor.
  const std::uint64_t slack = std::holds_alternative<Tensor>(fitted.layout) ? 64 : 0;
  return round_up(saturating_add(fitted.size, slack), page_size());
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
  for (const auto& heap : ledger.heaps) {
    if (heap->info().unusable.empty() && !objection(heap->info())) suitable.push_back(heap.get());
  }
  if (suitable.empty()) {
    std::vector<std::string> objections;
    objections.reserve(ledger.heaps.size());
    for (const auto& heap : ledger.heaps) {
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

Stock::~Stock() {
  for (Lot& lot : lots_) give_back(lot);
}

Id Stock::new_id() {
  if (id_ == 0) id_ = ledger_.next_id();
  return id_;
}

Result<Lot*> Stock::reserve(const Order& order) {
  TH_ASSIGN(const auto candidates,
            suitable_heaps(ledger_, ledger_.clients.at(order.payer), order.fitted.needs));
  for (Lot& lot : lots_) {
    if (!lot.failure && same_order(lot.order, order)) return &lot;
  }
  std::optional<Error> first;
  std::vector<std::string> others;
  for (heaps::Heap* heap : candidates) {
    auto lot = reserve_from(*heap, order);
    if (lot || waiting()) return lot;
    if (first) {
      others.push_back(heap->info().name);
    } else {
      first = {lot.error().code, cannot_allocate(order, heap->info().name) + lot.error().message};
    }
  }
  state::HeapTotals& totals = ledger_.totals_of(candidates[0]->info().name);
  if (!tentative) totals.set_failures(totals.failures() + 1);
  return fail(first->code, first->message,
              others.empty() ? "" : concat(". Also tried: ", join(others)));
}

Result<> Stock::check_room(const heaps::Heap& heap, const Order& order) const {
  const Client& payer = ledger_.clients.at(order.payer);
  const Usage wanted = usage_of(order);
  TH_TRY(check_heap_limit(ledger_, payer, heap, wanted.bytes));
  if (const std::uint64_t most = heap.info().max_buffer;
      most != 0 && capacity_for(order.fitted) > most) {
    return fail(Code::too_large, "its buffers can have at most ", human_size(most));
  }
  return check_quotas(ledger_, payer.payer(), wanted, heap.info().name);
}

Result<Lot*> Stock::reserve_from(heaps::Heap& heap, const Order& order) {
  const Client& payer = ledger_.clients.at(order.payer);
  const std::string& name = heap.info().name;
  auto lot = std::ranges::find_if(
      lots_, [&](const Lot& one) { return one.heap == &heap && same_order(one.order, order); });
  if (lot == lots_.end()) {
    TH_TRY(check_room(heap, order));
    lot = lots_.insert(lots_.end(), Lot{.order = order, .heap = &heap});
    lot->charge = ledger_.accounts.charge(payer.payer(), usage_of(order), name);
    while (lot->ids.size() < order.count) lot->ids.push_back(ledger_.next_id());
    unfilled_ = &*lot;
    if (heap.info().slow) return fail(Code::busy, "the heap is still allocating");
    fill();
  }
  if (!lot->failure) return &*lot;
  lot->charge = {};
  if (lot->failure->code != Code::exhausted) return Failure(*lot->failure);
  const std::uint64_t limit = ledger_.limit_of(heap);
  const std::uint64_t used = std::min(limit, ledger_.accounts.of_all().on(name).bytes);
  return fail(Code::exhausted, lot->failure->message, ". At most ", human_size(limit - used),
              " of ", human_size(limit), " is free. ", largest_holders(ledger_, payer, name),
              "See `tensorheap leaks`");
}

void Stock::fill() {
  Lot& lot = *std::exchange(unfilled_, nullptr);
  const Order& order = lot.order;
  for (const Id id : lot.ids) {
    const heaps::Request request{concat("th:", id, ':', printable(order.name)),
                                 capacity_for(order.fitted), order.fitted.layout,
                                 order.fitted.needs, order.sealable};
    auto allocation = lot.heap->allocate(request);
    if (!allocation && allocation.error().code == Code::exhausted && let_go_) {
      // What was released a moment ago may still be pinned by the fd store.
      let_go_();
      allocation = lot.heap->allocate(request);
    }
    if (!allocation) {
      lot.failure = allocation.error();
      return give_back(lot);
    }
    lot.allocations.push_back(std::move(*allocation));
  }
}

std::vector<Buffer*> Stock::take(Lot& lot) {
  lot.charge = {};
  std::vector<Buffer*> made;
  for (std::size_t i = 0; i < lot.allocations.size(); ++i) {
    heaps::Allocation& allocation = lot.allocations[i];
    Fitted fitted = lot.order.fitted;
    if (allocation.layout) {
      fitted.layout = *allocation.layout;
      fitted.size = byte_size(fitted.layout);
    }
    made.push_back(&create_buffer(ledger_, ledger_.clients.at(lot.order.payer),
                                  {lot.ids[i], lot.order.name, lot.heap->info().name,
                                   lot.heap->info().traits, fitted, std::move(allocation.memory)}));
    made.back()->record.set_reserved(allocation.reserved);
  }
  lot.allocations.clear();
  return made;
}

}  // namespace tensorheap::daemon
