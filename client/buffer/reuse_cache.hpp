#pragma once

#include "buffer/held_buffer.hpp"
#include "link/abi.hpp"

namespace tensorheap::detail {

/// Freed buffers that nobody else has opened. They stay mapped, so that allocating them again needs
/// no call. The daemon still counts them as held. It reads whether each is cached, and how often it
/// has been reused, from that buffer's word in the client's page.
///
/// It has no lock and sends nothing: its BufferTable releases whatever comes out for good.
class ReuseCache {
 public:
  using Entry = std::shared_ptr<HeldBuffer>;

  ReuseCache(abi::ClientPage& page, std::uint64_t max_bytes);

  [[nodiscard]] bool enabled() const { return max_bytes_ > 0; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool could_hold(std::uint64_t bytes) const { return bytes <= max_bytes_; }
  /// What is left of the limit, for the buffers that the daemon keeps for this client.
  [[nodiscard]] std::uint64_t room() const { return max_bytes_ - std::min(bytes_, max_bytes_); }

  /// Gives a buffer that is about to be allocated a word of the page, if one is left.
  void assign_slot(HeldBuffer& held);
  void free_slot(HeldBuffer& held);

  /// Takes `held` if it may be reused, and otherwise leaves it as it is. Then call evict().
  [[nodiscard]] bool put(Entry& held);

  /// One that was allocated in just this way, under its next id; or null.
  [[nodiscard]] Entry take_exact(const Layout& layout, const AllocateOptions& options);
  /// One of about the right size, which is to be released; or null.
  [[nodiscard]] Entry take_similar(const Layout& layout, const AllocateOptions& options);

  /// The oldest buffer if the cache is over its limits or has less room than `wanted`; else null.
  [[nodiscard]] Entry evict(std::uint64_t wanted = 0);
  [[nodiscard]] std::vector<Entry> evict_all();

 private:
  [[nodiscard]] Entry take(std::size_t index);
  void set_bytes(std::uint64_t bytes);
  [[nodiscard]] abi::Word32& word_of(const HeldBuffer& held) const;

  abi::ClientPage& page_;
  const std::uint64_t max_bytes_;
  /// Oldest first.
  std::vector<Entry> entries_;
  std::uint64_t bytes_ = 0;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t last_slot_ = 0;
};

}  // namespace tensorheap::detail
