#pragma once

#include "buffer/held_buffer.hpp"
#include "link/abi.hpp"

namespace tensorheap::detail {

/// Freed buffers that stay mapped, so that allocating them again needs no call. The daemon still
/// counts them as held. It reads whether each is cached, and how often it has been reused, from
/// that buffer's word in the client's page.
///
/// It has no lock and sends nothing: its BufferTable releases whatever comes out for good.
class ReuseCache {
 public:
  using Entry = std::shared_ptr<HeldBuffer>;

  ReuseCache(abi::ClientPage& page, std::uint64_t max_bytes) : page_(page), max_bytes_(max_bytes) {}

  /// Whether memory with these traits may be cached at all.
  [[nodiscard]] static bool suits(const Traits& traits);
  [[nodiscard]] bool enabled() const { return max_bytes_ > 0; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// Gives a buffer that is about to be allocated a word of the page, if one is left.
  void assign_slot(HeldBuffer& held);
  void free_slot(HeldBuffer& held);

  /// Takes `held` if it may be reused, and otherwise leaves it as it is. Then call evict().
  [[nodiscard]] bool put(Entry& held);

  // These two give a buffer under its next id, or null.

  /// One that was allocated in just this way.
  [[nodiscard]] Entry take_exact(const Layout& layout, const AllocateOptions& options);
  /// One of about the right size. The daemon must be told its new layout and name.
  [[nodiscard]] Entry take_similar(const Layout& layout, const AllocateOptions& options);

  /// The oldest buffer if the cache is over its limits, and otherwise null.
  [[nodiscard]] Entry evict();
  [[nodiscard]] std::vector<Entry> evict_all();
  /// Whether the daemon has asked for the memory back since the last call.
  [[nodiscard]] bool trim_requested();

 private:
  [[nodiscard]] Entry take(std::size_t index);
  void write_word(const HeldBuffer& held, bool cached);

  abi::ClientPage& page_;
  const std::uint64_t max_bytes_;
  /// Oldest first.
  std::vector<Entry> entries_;
  std::uint64_t bytes_ = 0;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t last_slot_ = 0;
  std::uint32_t trims_seen_ = 0;
};

}  // namespace tensorheap::detail
