#pragma once

#include <algorithm>
#include <vector>

#include "buffer/mapped_buffer.hpp"

namespace tensorheap::detail {

/// Host buffers that this client has released, and keeps mapped in case the daemon gives them to it
/// again. It has no lock and sends nothing.
class KeptMappings {
 public:
  using Entry = std::shared_ptr<MappedBuffer>;

  explicit KeptMappings(std::uint64_t max_bytes) : max_bytes_(max_bytes) {}

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool contains(std::uint64_t number) const {
    return std::ranges::count(entries_, number, number_of) != 0;
  }

  /// Keeps the mapping if it may. Then call evict().
  void put(Entry mapped) {
    // The daemon can take the pages of these from under an idle client, and of no others.
    if (!mapped->memory().capabilities().lazy_pages || contains(number_of(mapped)) ||
        mapped->description().capacity > max_bytes_) {
      return;
    }
    bytes_ += mapped->description().capacity;
    entries_.push_back(std::move(mapped));
  }

  /// Null if there is none.
  Entry take(std::uint64_t number) {
    const auto found = std::ranges::find(entries_, number, number_of);
    if (found == entries_.end()) return nullptr;
    Entry mapped = std::move(*found);
    entries_.erase(found);
    bytes_ -= mapped->description().capacity;
    return mapped;
  }

  /// Unmaps the oldest until the rest are within the limits, or `all`. Gives their numbers.
  [[nodiscard]] std::vector<std::uint64_t> evict(bool all) {
    std::vector<std::uint64_t> numbers;
    while (!empty() && (all || bytes_ > max_bytes_ || entries_.size() > max_entries)) {
      take(numbers.emplace_back(number_of(entries_.front())));
    }
    return numbers;
  }

 private:
  static constexpr std::size_t max_entries = 64;
  static std::uint64_t number_of(const Entry& mapped) { return mapped->description().number; }

  const std::uint64_t max_bytes_;
  /// Oldest first.
  std::vector<Entry> entries_;
  std::uint64_t bytes_ = 0;
};

}  // namespace tensorheap::detail
