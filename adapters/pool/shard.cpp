#include "shard.hpp"

#include <algorithm>

namespace tensorheap::detail {
namespace {

constexpr std::size_t min_slots = 8;
constexpr std::size_t min_slotted_span = 16384;

void cut_into_slots(Span& span, std::size_t slot_size) {
  span.slot_size = slot_size;
  span.reciprocal = static_cast<std::uint32_t>((std::uint64_t{1} << 32) / slot_size + 1);
  span.slots.resize(span.pages * pool_page / slot_size);
  std::uint16_t next = 0;
  for (Slot& slot : span.slots) slot = {++next, Use::free};
  for (std::size_t page = 0; page < span.pages; ++page) {
    span.chunk->spans[span.first_page + page].store(&span, std::memory_order_release);
  }
}

}  // namespace

Span* Shard::add_span(Pages& pages, unsigned size_class, std::size_t size, std::size_t alignment) {
  // Drop the empty span that was kept for reuse, since it does not suit this request.
  if (Span* kept = open_[size_class].front()) drop_span(pages, kept);
  const auto slot_size = static_cast<std::size_t>(bin_start(size_class) * slot_unit);
  const std::size_t bytes =
      size_class == own_span ? size : std::max(min_slotted_span, min_slots * slot_size);
  Span* span = pages.take(pages_for(bytes), alignment, this);
  // In a pool that is nearly full, a short span is better than none.
  if (span == nullptr && size_class != own_span) {
    span = pages.take(pages_for(slot_size), alignment, this);
  }
  if (span == nullptr) return nullptr;

  if (size_class == own_span) {
    span->slot_size = span->pages * pool_page;
    span->reciprocal = 0;
    span->slots.resize(1);
  } else {
    cut_into_slots(*span, slot_size);
  }
  span->size_class = size_class;
  span->first_free = 0;
  span->used = 0;
  open_[size_class].push(span);
  return span;
}

void Shard::drop_span(Pages& pages, Span* span) {
  open_[span->size_class].remove(span);
  pages.give_back(span);
}

}  // namespace tensorheap::detail
