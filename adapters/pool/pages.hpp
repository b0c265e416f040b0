// The lower level of the pool: runs of pages, cut from buffers and merged again in constant time.
// Every record is in private memory, since the buffers may be uncached, or shared with a peer.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "size_class.hpp"
#include "tensorheap/buffer.hpp"

namespace tensorheap::detail {

/// The pool's unit, whatever the machine's page size.
inline constexpr std::size_t pool_page = 4096;
/// Up to this, an allocation's offset in its buffer is aligned like its address.
inline constexpr std::size_t max_offset_alignment = std::size_t{2} << 20;

class Shard;
struct Chunk;

enum class Use : std::uint8_t { free, tracked, detached };

/// The place of one allocation in a span.
struct Slot {
  /// While free: the next free slot. Otherwise: how much of the slot was not asked for.
  std::uint16_t next_or_slack = 0;
  Use use = Use::free;
};

/// Adjacent pages: free, or cut into equal slots by the shard that owns them. Aligned, so that two
/// shards' spans share no cache line.
struct alignas(128) Span {
  std::byte* start = nullptr;
  /// Null while the pages are free. The one field that may be read without the owner's lock.
  std::atomic<Shard*> owner = nullptr;
  std::size_t slot_size = 0;
  /// 2^32 / slot_size, rounded up, to find a slot without dividing. 0 for a span of one slot.
  std::uint32_t reciprocal = 0;
  std::uint16_t first_free = 0;
  std::uint16_t used = 0;
  std::vector<Slot> slots;
  unsigned size_class = 0;
  /// While free: the list that it is on.
  unsigned bin = 0;

  Span* previous = nullptr;
  Span* next = nullptr;
  Chunk* chunk = nullptr;
  std::size_t first_page = 0;
  std::size_t pages = 0;
};

class SpanList {
 public:
  [[nodiscard]] Span* front() const { return front_; }
  void push(Span* span) {
    span->previous = nullptr;
    span->next = front_;
    if (front_ != nullptr) front_->previous = span;
    front_ = span;
  }
  void remove(Span* span) {
    (span->previous != nullptr ? span->previous->next : front_) = span->next;
    if (span->next != nullptr) span->next->previous = span->previous;
  }

 private:
  Span* front_ = nullptr;
};

/// One buffer of the pool.
struct Chunk {
  Buffer buffer;
  /// An AHardwareBuffer has an address only while it is locked.
  WriteView lock;
  int fd = -1;
  std::span<std::byte> bytes;
  /// Of `bytes`, in every process that maps the buffer.
  std::size_t alignment = 0;
  /// For each page, its span. That is kept true for a span's first and last page, and for every
  /// page of a span with several slots. Other entries are stale: they name some span, or none.
  std::vector<std::atomic<Span*>> spans;
};

/// Not thread-safe, but span_at() may run beside take() and give_back().
class Pages {
 public:
  void add(std::unique_ptr<Chunk> chunk);
  /// Takes out the chunks that are wholly free.
  [[nodiscard]] std::vector<std::unique_ptr<Chunk>> remove_empty();

  /// Null if there is no room.
  [[nodiscard]] Span* take(std::size_t pages, std::size_t alignment, Shard* owner);
  void give_back(Span* span);

  [[nodiscard]] Chunk* chunk_at(const void* address) const {
    const Range* range = range_at(address);
    return range == nullptr ? nullptr : range->chunk.get();
  }
  /// The span of `address`, if an allocation starts there. Otherwise any span, or null.
  [[nodiscard]] Span* span_at(const void* address) const {
    const Range* range = range_at(address);
    if (range == nullptr) return nullptr;
    const std::size_t page = (reinterpret_cast<std::uintptr_t>(address) - range->start) / pool_page;
    return range->spans[page].load(std::memory_order_acquire);
  }

  /// The spans that have an owner, by address.
  [[nodiscard]] std::vector<Span*> owned() const;
  [[nodiscard]] std::size_t chunk_count() const { return ranges_.size(); }
  [[nodiscard]] std::uint64_t bytes_reserved() const;

 private:
  struct Range {
    std::uintptr_t start;
    std::size_t size;
    std::atomic<Span*>* spans;
    std::unique_ptr<Chunk> chunk;
  };
  /// Enough for 2^63 bytes.
  static constexpr unsigned bins = 256;

  [[nodiscard]] const Range* range_at(const void* address) const {
    for (const Range& range : ranges_) {
      if (reinterpret_cast<std::uintptr_t>(address) - range.start < range.size) return &range;
    }
    return nullptr;
  }
  [[nodiscard]] unsigned next_filled_bin(unsigned from) const;
  [[nodiscard, gnu::noinline]] Span* search(std::size_t pages, std::size_t alignment) const;
  Span* new_span(Chunk* chunk, std::size_t first_page, std::size_t pages);
  void move_free(Span* span, std::size_t first_page, std::size_t pages);
  /// Takes a free span off its list, and keeps its record for another.
  void recycle_record(Span* span);
  void add_to_free_list(Span* span);
  void remove_from_free_list(Span* span);

  /// By address.
  std::vector<Range> ranges_;
  /// Free spans, by bin_below(pages), and a bit for each list that has any.
  std::array<SpanList, bins> free_;
  std::array<std::uint64_t, bins / 64> filled_{};
  /// A record is never destroyed, so a stale entry of Chunk::spans is safe to follow.
  std::deque<Span> records_;
  Span* spare_records_ = nullptr;
};

}  // namespace tensorheap::detail
