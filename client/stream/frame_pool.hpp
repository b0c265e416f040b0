#pragma once

#include <map>

#include "buffer/mapped_buffer.hpp"
#include "stream/loan.hpp"

namespace tensorheap::detail {

/// The buffers that a publisher knows, under the small numbers by which frames name them. Their
/// reference counts are private to the publisher, so no subscriber can upset them.
class Slots {
 public:
  struct Slot {
    /// Null while the number is unused.
    std::shared_ptr<MappedBuffer> block;
    /// Links that have it on loan, and the publisher while it fills or sends it.
    std::uint32_t references = 0;
    /// It can be acquired once it is free. Otherwise it is forwarded, or on its way out.
    bool in_pool = false;
    bool forwarded = false;
    /// The received frames that a forwarded slot stands for.
    std::vector<Loan*> loans;
  };

  Slots() = default;
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;

  [[nodiscard]] const Slot& operator[](std::uint32_t number) const { return slots_[number]; }
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(slots_.size()); }
  /// The most buffers that the stream has carried at once.
  [[nodiscard]] std::size_t largest_pool() const { return largest_pool_; }

  /// Makes the pool just these buffers, of which `fresh` has those that may be new. If `fixed`, a
  /// buffer's number is its place in `ids`.
  void set_pool(const std::vector<std::uint64_t>& ids,
                std::map<std::uint64_t, std::shared_ptr<MappedBuffer>>& fresh, bool fixed);

  [[nodiscard]] bool any_free() const { return !free_.empty(); }
  /// The one that was freed last, since its memory is likeliest to be in a cache.
  [[nodiscard]] std::uint32_t next_free() const { return free_.back(); }
  void take_next_free() {
    ++slots_[free_.back()].references;
    free_.pop_back();
  }

  /// The slot for a received frame's buffer, with one more reference.
  [[nodiscard]] Result<std::uint32_t> enter_forwarded(const std::shared_ptr<MappedBuffer>& block);
  /// The loan is released when the slot is next free.
  void attach(std::uint32_t number, Loan& loan) { slots_[number].loans.push_back(&loan); }

  void retain(std::uint32_t number) { ++slots_[number].references; }
  void release(std::uint32_t number) {
    Slot& slot = slots_[number];
    if (--slot.references > 0) return;
    if (slot.in_pool) [[likely]] {
      return free_.push_back(number);
    }
    settle(number);
  }
  /// Someone out of sight may still read it, so it is never written again. A driver's own pool has
  /// no others to turn to, and is left as it is.
  void spoil(std::uint32_t number);

  /// Gives back, as spoiled, every forwarded frame that a subscriber still has.
  void return_forwarded();
  void clear();

  /// Numbers that have been vacated, for the publisher to tell its links and then empty.
  std::vector<std::uint32_t> retired;
  /// The pool has lost buffers, and only the daemon can make it whole.
  bool depleted = false;

 private:
  [[nodiscard]] std::optional<std::uint32_t> vacant_number();
  void settle(std::uint32_t number);
  void vacate(std::uint32_t number);
  void sweep_forwarded();

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::map<const MappedBuffer*, std::uint32_t> forwarded_;
  std::uint32_t forwards_ = 0;
  std::size_t largest_pool_ = 1;
  /// Pool buffers up to this id have been seen, and may have been spoiled since.
  std::uint64_t last_id_ = 0;
  bool fixed_ = false;
};

}  // namespace tensorheap::detail
