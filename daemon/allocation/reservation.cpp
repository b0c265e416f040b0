#include "allocation/reservation.hpp"

#include "allocation/heap_choice.hpp"
#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "ledger/buffers.hpp"
#include "ledger/limits.hpp"
#include "memory/huge_pages.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

/// Whether buffers made for one would do for the other.
bool interchangeable(const MemoryRequest& a, const MemoryRequest& b) {
  return a.pool_of == b.pool_of && a.share_of == b.share_of && a.fitted.size == b.fitted.size &&
         a.fitted.needs == b.fitted.needs &&
         to_proto(a.fitted.layout).SerializeAsString() ==
             to_proto(b.fitted.layout).SerializeAsString();
}

std::uint64_t total_bytes(const MemoryRequest& request) {
  return saturating_multiply(capacity_for(request.fitted), request.count);
}

std::string cannot_allocate(const MemoryRequest& request, const std::string& heap) {
  const std::string each = human_size(capacity_for(request.fitted));
  return concat("cannot allocate ",
                request.count == 1 ? each
                                   : concat(human_size(total_bytes(request)), " (", request.count,
                                            " buffers of ", each, ')'),
                request.name.empty() ? "" : concat(" for ", quote(request.name)), " from ", heap,
                ": ");
}

/// Adds what the ledger knows to a heap's own report that it is full.
Failure explain(const Ledger& ledger, const Client& payer, const heaps::Heap& heap,
                const Error& error) {
  if (error.code != Code::exhausted) return Failure(error);
  const std::string& name = heap.info().name;
  const std::uint64_t limit = ledger.limit_of(heap);
  const std::uint64_t used = std::min(limit, ledger.accounts().of_all().on(name).bytes);
  return fail(Code::exhausted, error.message, ". At most ", human_size(limit - used), " of ",
              human_size(limit), " is free. ", largest_holders(ledger, payer, name),
              "See `tensorheap leaks`");
}

}  // namespace

Reservation::~Reservation() {
  for (Batch& batch : batches_) trim(batch, 0);
  for (Batch& batch : earlier_) trim(batch, 0);
}

void Reservation::trim(Batch& batch, std::size_t count) {
  for (; batch.allocations.size() > count; batch.allocations.pop_back()) {
    heaps::Allocation& last = batch.allocations.back();
    if (last.reserved) batch.heap->recycle(std::move(last.memory));
  }
  batch.ids.resize(batch.allocations.size());
}

void Reservation::drop_charges() {
  for (Batch& batch : batches_) {
    batch.charge = {};
    if (!batch.allocations.empty()) earlier_.push_back(std::move(batch));
  }
  batches_.clear();
  refused_by_ = nullptr;
}

Result<> Reservation::reserve(std::vector<MemoryRequest> requests) {
  drop_charges();
  for (MemoryRequest& request : requests) {
    if (auto added = add_batch(std::move(request)); !added) {
      batches_.clear();
      return added;
    }
  }
  return {};
}

Result<> Reservation::reserve_one(const MemoryRequest& request) {
  drop_charges();
  return add_batch(request);
}

Result<> Reservation::add_batch(MemoryRequest request) {
  TH_ASSIGN(const auto candidates,
            suitable_heaps(ledger_, ledger_.client(request.payer), request.fitted.needs));
  std::optional<Error> first;
  std::vector<std::string> others;
  for (heaps::Heap* heap : candidates) {
    const std::uint64_t exact = round_up(capacity_for(request.fitted), heap->info().granularity);
    const bool huge = gives_huge_pages(heap->info(), request.fitted.needs);
    std::uint64_t capacity = huge ? round_to_huge_pages(exact) : exact;
    auto charge = charge_on(*heap, request, capacity);
    if (!charge && capacity != exact) {
      // Rounding up must not refuse what would fit.
      capacity = exact;
      charge = charge_on(*heap, request, capacity);
    }
    if (charge) {
      batches_.push_back({std::move(request), heap, capacity, std::move(*charge)});
      return {};
    }
    if (first) {
      others.push_back(heap->info().name);
    } else {
      first = {charge.error().code,
               cannot_allocate(request, heap->info().name) + charge.error().message};
    }
  }
  refused_by_ = candidates[0];
  ran_short_ = true;
  return fail(first->code, first->message,
              others.empty() ? "" : concat(". Also tried: ", join(others)));
}

Result<Charge> Reservation::charge_on(const heaps::Heap& heap, const MemoryRequest& request,
                                      std::uint64_t capacity) {
  const Client& payer = ledger_.client(request.payer);
  for (const HeapFailure& failure : failed_) {
    if (failure.heap == &heap && interchangeable(failure.request, request)) {
      return explain(ledger_, payer, heap, failure.error);
    }
  }
  const Usage usage{.bytes = saturating_multiply(capacity, request.count),
                    .buffers = request.count,
                    .fds = request.count,
                    .record_bytes = to_proto(request.fitted.layout).ByteSizeLong() * request.count};
  TH_ASSIGN(Charge charge, ledger_.charge(payer.payer(), usage, heap.info().name));
  if (const std::uint64_t most = heap.info().max_buffer; most != 0 && capacity > most) {
    return fail(Code::too_large, "its buffers can have at most ", human_size(most));
  }
  return charge;
}

void Reservation::count_failure() {
  if (refused_by_ == nullptr) return;
  state::HeapTotals& totals = ledger_.totals_of(refused_by_->info().name);
  totals.set_failures(totals.failures() + 1);
}

bool Reservation::confirm() {
  bool slow = false;
  for (Batch& batch : batches_) {
    const auto same = std::ranges::find_if(earlier_, [&](const Batch& other) {
      return other.heap == batch.heap && other.capacity == batch.capacity &&
             interchangeable(other.request, batch.request);
    });
    if (same != earlier_.end()) {
      batch.allocations = std::exchange(same->allocations, {});
      batch.ids = std::exchange(same->ids, {});
      trim(batch, batch.request.count);
    }
    // Now, because the kernel's name for a buffer has its id.
    while (batch.ids.size() < batch.request.count) batch.ids.push_back(ledger_.next_id());
    slow = slow || (batch.heap->info().slow && batch.allocations.size() < batch.ids.size());
  }
  for (Batch& unused : earlier_) trim(unused, 0);
  earlier_.clear();
  return slow;
}

bool Reservation::allocate() {
  const std::size_t failures = failed_.size();
  for (Batch& batch : batches_) {
    const auto filled = fill(batch);
    if (filled) continue;
    failed_.push_back({batch.heap, batch.request, filled.error()});
    trim(batch, 0);
  }
  return failed_.size() == failures;
}

Result<> Reservation::fill(Batch& batch) {
  const MemoryRequest& wanted = batch.request;
  // A dma-buf's name has no room for the tag.
  const bool is_dma_buf = capabilities_of(batch.heap->info().traits.kind).dma_buf;
  const std::string name = concat(printable(wanted.name), is_dma_buf ? "" : " @" + ledger_.tag);
  while (batch.allocations.size() < batch.ids.size()) {
    const Id id = batch.ids[batch.allocations.size()];
    const heaps::Request request{concat("th:", id, ':', name), batch.capacity, wanted.fitted.layout,
                                 wanted.fitted.needs, wanted.sealable};
    auto allocation = batch.heap->allocate(request);
    if (!allocation && allocation.error().code == Code::exhausted && await_store_) {
      // What was released a moment ago may still be pinned by the fd store.
      await_store_();
      allocation = batch.heap->allocate(request);
    }
    TH_TRY(allocation);
    batch.allocations.push_back(std::move(*allocation));
  }
  return {};
}

std::vector<Buffer*> Reservation::commit() {
  std::vector<Buffer*> made;
  for (Batch& batch : batches_) {
    const MemoryRequest& request = batch.request;
    const heaps::HeapInfo& heap = batch.heap->info();
    batch.charge = {};
    for (std::size_t i = 0; i < batch.allocations.size(); ++i) {
      heaps::Allocation& allocation = batch.allocations[i];
      Fitted fitted = request.fitted;
      if (allocation.layout) {
        fitted.layout = *allocation.layout;
        fitted.size = byte_size(fitted.layout);
      }
      Buffer& buffer = create_buffer(
          ledger_, ledger_.client(request.payer),
          {batch.ids[i], request.name, heap.name, allocation.traits.value_or(heap.traits),
           std::move(fitted), std::move(allocation.memory)});
      buffer.record.set_reserved(allocation.reserved);
      buffer.record.set_huge_bytes(allocation.huge_bytes);
      buffer.record.set_pool_of(request.pool_of);
      buffer.record.set_share_of(request.share_of);
      made.push_back(&buffer);
    }
  }
  batches_.clear();
  return made;
}

}  // namespace tensorheap::daemon
