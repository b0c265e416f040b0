// The upper level of the pool: spans cut into slots. A thread that finds its shard locked by
// another allocating thread moves to the next shard. So one thread uses one shard, and many seldom
// wait.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "os/spin_lock.hpp"
#include "pages.hpp"

namespace tensorheap::detail {

inline constexpr std::size_t slot_unit = 16;
/// Anything larger, or aligned beyond a page, gets a span to itself.
inline constexpr std::size_t max_slot_size = 16384;
inline constexpr unsigned own_span = 0;

/// The slots of a class are aligned to every power of two that divides the padded size.
inline unsigned size_class_of(std::size_t size, std::size_t alignment) {
  static constexpr auto classes = [] {
    std::array<std::uint8_t, max_slot_size / slot_unit> table{};
    for (std::size_t index = 0; index < table.size(); ++index) {
      table[index] = static_cast<std::uint8_t>(bin_above(index + 1));
    }
    return table;
  }();
  if (size > max_slot_size || alignment > pool_page) return own_span;
  const std::size_t last_byte = (size - (size != 0 ? 1 : 0)) | (alignment - 1);
  return classes[last_byte / slot_unit];
}

inline std::size_t pages_for(std::size_t bytes) {
  return bytes == 0 ? 1 : (bytes - 1) / pool_page + 1;
}

/// The slot of `span` that starts at `address`, or null.
inline Slot* slot_at(Span& span, const void* address) {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(span.start);
  const auto index = static_cast<std::size_t>((std::uint64_t{offset} * span.reciprocal) >> 32);
  if (index >= span.slots.size() || index * span.slot_size != offset) return nullptr;
  return &span.slots[index];
}

inline std::size_t size_asked(const Span& span, Slot slot) {
  return span.slot_size - slot.next_or_slack;
}

/// Everything in it, and every span that it owns, is guarded by `lock`.
class alignas(128) Shard {
 public:
  SpinLock lock;
  /// This shard's share of (peak - bytes in use). While that lasts, an allocation cannot raise the
  /// peak, so both figures stay exact with no counter that all threads write.
  std::uint64_t headroom = 0;
  std::uint64_t allocations = 0;
  /// Identifies the thread that last allocated here. It may be read without the lock.
  std::atomic<const void*> last_thread = nullptr;

  /// A span with a free slot that suits, or null.
  [[nodiscard]] Span* open_span(unsigned size_class, std::size_t size,
                                std::size_t alignment) const {
    Span* span = open_[size_class].front();
    if (size_class != own_span || span == nullptr) return span;
    return span->pages == pages_for(size) && alignment <= pool_page ? span : nullptr;
  }
  /// Takes pages for a span of that class; null if there are none. The caller guards `pages`.
  [[nodiscard]] Span* add_span(Pages& pages, unsigned size_class, std::size_t size,
                               std::size_t alignment);
  /// Gives the pages of an empty span back. The caller guards `pages`.
  void drop_span(Pages& pages, Span* span);

  /// `span` has a free slot, and `headroom` is at least `size`.
  void* allocate_slot(Span& span, std::size_t size, Use use = Use::tracked) {
    const std::size_t index = span.first_free;
    Slot& slot = span.slots[index];
    span.first_free = slot.next_or_slack;
    slot = {static_cast<std::uint16_t>(span.slot_size - size), use};
    if (++span.used == span.slots.size()) open_[span.size_class].remove(&span);
    headroom -= size;
    ++allocations;
    return span.start + index * span.slot_size;
  }

  /// Returns whether the span should now be dropped. The only open one of a class is kept, since
  /// the next allocation is often like the last.
  bool free_slot(Span& span, Slot& slot) {
    headroom += size_asked(span, slot);
    slot = {span.first_free, Use::free};
    span.first_free = static_cast<std::uint16_t>(&slot - span.slots.data());
    if (span.used-- == span.slots.size()) open_[span.size_class].push(&span);
    return span.used == 0 && (span.next != nullptr || span.previous != nullptr);
  }

 private:
  std::array<SpanList, bin_above(max_slot_size / slot_unit) + 1> open_;
};

}  // namespace tensorheap::detail
