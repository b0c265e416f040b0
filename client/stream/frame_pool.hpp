// The buffers that a publisher knows, under the small numbers by which frames name them: slots.
//
//                add           acquire              send
//     VACANT --------> FREE ----------> ACQUIRED --------> LENT <----------> IDLE
//        ^              ^                   |                |  forwarded      | its own publisher
//        |              +-------------------+----------------+  frames only    | has retired it
//        |                 the last reference has gone       |                 |
//        +---------------------------------------------------+-----------------+
//                          the same, for a buffer that has left the pool
//
// References are counted here, in private, so no subscriber can upset them.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "session/updates.hpp"
#include "stream/loan.hpp"
#include "stream/watch_list.hpp"

namespace tensorheap::detail {

class FramePool {
 public:
  enum class State : std::uint8_t { vacant, free, acquired, lent, idle };
  enum class Role : std::uint8_t {
    member,
    /// The pool has shrunk by it. It is used on while a subscriber has more than its share.
    surplus,
    /// Its pool has been replaced. It is a last resort until all of the new one has come.
    outdated,
    /// It is never acquired again.
    retiring,
    /// It is another publisher's.
    forwarded,
  };

  struct Slot {
    /// Null if it is vacant, and for a retiring buffer that will not be sent again.
    std::shared_ptr<MappedBuffer> buffer;
    /// Links that have it on loan, fences, and the publisher while it fills or sends it.
    std::uint32_t references = 0;
    State state = State::vacant;
    Role role = Role::retiring;
    /// It is of a given pool: this publisher's, or another's.
    bool given = false;
    /// It is a Buffer that the program has lent.
    bool own = false;
    /// For such a one: someone out of sight may still read it.
    bool spoiled = false;
    std::uint64_t id = 0;
    std::uint64_t inode = 0;
    /// The received frame that a forwarded slot stands for.
    Loan* loan = nullptr;
    Loan::Reference reference = Loan::plain;
  };

  /// `given_size` is that of a given pool, whose slots are its indices; or 0.
  explicit FramePool(std::uint32_t given_size) : slots_(given_size), given_size_(given_size) {}
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;

  [[nodiscard]] const Slot& operator[](std::uint32_t slot) const { return slots_[slot]; }
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(slots_.size()); }
  [[nodiscard]] bool is_given() const { return given_size_ > 0; }
  /// What it was made for.
  [[nodiscard]] const Needs& needs() const { return needs_; }

  // A hand-off.

  [[nodiscard]] bool any_free() const { return !free_.empty(); }
  /// Last first: the buffer that was freed last is the likeliest to be in a cache.
  [[nodiscard]] const std::vector<std::uint32_t>& free_slots() const { return free_; }
  [[nodiscard]] std::uint32_t acquire() {
    const std::uint32_t slot = free_.back();
    free_.pop_back();
    slots_[slot].state = State::acquired;
    slots_[slot].references = 1;
    return slot;
  }
  /// The acquired frame has been sent or given up.
  void end_acquisition(std::uint32_t slot) {
    slots_[slot].state = State::lent;
    release(slot);
  }
  void retain(std::uint32_t slot) { ++slots_[slot].references; }
  void release(std::uint32_t slot) {
    Slot& entry = slots_[slot];
    if (--entry.references > 0) return;
    if (entry.role > Role::surplus) return settle(slot);
    entry.state = State::free;
    free_.push_back(slot);
  }

  // Membership.

  /// Makes the pool what the daemon says. `fresh` has the buffers that may be new.
  void update(const Membership& now, BuffersById& fresh, std::uint32_t daemon_revision);
  /// It has every buffer that the daemon has listed.
  [[nodiscard]] bool complete() const { return members_.size() == listed_; }
  /// How many buffers can be acquired once they are free.
  [[nodiscard]] std::size_t usable() const {
    return members_.size() + surplus_.size() + outdated_.size();
  }
  [[nodiscard]] bool has_spoiled_members() const { return !spoiled_.empty(); }
  [[nodiscard]] bool has_surplus() const { return !surplus_.empty(); }
  /// Retires all but `count` of them.
  void keep_surplus(std::size_t count);
  /// Adds buffers that were outdated before they came, unless the pool is complete without them.
  void add_outdated(std::vector<std::shared_ptr<MappedBuffer>> buffers);
  /// Whether an outdated buffer is free. Unless `only_asking`, it is the next to be acquired.
  [[nodiscard]] bool fall_back(bool only_asking);
  void drop_outdated(std::size_t count = abi::max_slots) { retire_some(outdated_, count); }
  /// Closes the descriptors of retiring buffers that are on loan. `except` is by slot.
  void close_retiring(const std::vector<bool>& except);
  /// Someone out of sight may still read it, so it is not written again.
  void spoil(std::uint32_t slot);

  /// Slots that have become vacant, and the ids of members that were spoiled. The publisher tells
  /// its links and the daemon, and then calls reported(). A surplus is its to decide on too.
  [[nodiscard]] bool has_reports() const {
    return !vacated_.empty() || !lost_.empty() || has_surplus();
  }
  [[nodiscard]] const std::vector<std::uint32_t>& vacated() const { return vacated_; }
  [[nodiscard]] const std::vector<std::uint64_t>& lost() const { return lost_; }
  void reported();

  // Fences.

  /// Keeps a reference to the slot until `fence` signals. `sequence` is that of the frame that was
  /// sent with it, if any.
  void hold_until(std::uint32_t slot, Fence fence, std::optional<std::uint64_t> sequence);
  /// The fence of a frame that was sent, or -1 if it has signalled success.
  [[nodiscard]] int fence_of(std::uint64_t sequence) const;
  [[nodiscard]] std::size_t pending_fences() const { return fences_.size(); }
  /// One more would take a descriptor that the process needs for something else.
  [[nodiscard]] bool full_of_fences() const { return !has_room_for_fence(fences_.size()); }
  void collect_fences();
  void watch_fences(WatchList& list) const;
  /// Some of its buffers can have fences that drivers attach, which only the kernel knows of.
  [[nodiscard]] bool has_implicit_fences() const { return implicit_fences_; }
  /// Sets aside free buffers that a device is still using, until the next to be acquired is idle.
  /// collect_fences() frees them again.
  void set_aside_busy();
  [[nodiscard]] std::size_t busy() const { return busy_.size(); }

  // Forwarded frames.

  /// The slot for a buffer that is not the pool's own, with one more reference.
  [[nodiscard]] Result<std::uint32_t> enter_forwarded(const std::shared_ptr<MappedBuffer>& buffer,
                                                      bool given);
  /// The slot that has the buffer's memory, if it has been entered or is the pool's own.
  [[nodiscard]] std::optional<std::uint32_t> find(
      const std::shared_ptr<MappedBuffer>& buffer) const;
  void mark_own(std::uint32_t slot) { slots_[slot].own = true; }
  /// Takes over a reference to `loan`, and keeps it until the slot's last reference has gone.
  void attach(std::uint32_t slot, Loan& loan, Loan::Reference reference = Loan::plain);
  /// Whether sweep_forwarded() may have something to do.
  [[nodiscard]] bool has_retired_buffers() const { return swept_at_ != retired_buffers.load(); }
  /// Vacates the idle slots whose buffers will not come again.
  void sweep_forwarded();

  /// Gives back, as spoiled, every forwarded frame that a subscriber still has, and keeps only the
  /// buffers that are acquired.
  void close();

 private:
  struct PendingFence {
    std::uint32_t slot = 0;
    Fence fence;
    std::optional<std::uint64_t> sequence;
    FenceFd counted;
    /// It has signalled a failure, which whoever gets the frame must see.
    bool failed = false;
  };

  [[nodiscard]] std::optional<std::uint32_t> vacant_slot();
  void fill(std::uint32_t slot, std::shared_ptr<MappedBuffer> buffer, Role role, bool given);
  /// Leaves it in `free_`, for tidy_free() to remove.
  void retire(std::uint32_t slot);
  void retire_some(std::vector<std::uint32_t>& slots, std::size_t count);
  void tidy_free();
  void settle(std::uint32_t slot);
  void vacate(std::uint32_t slot);

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::vector<std::uint32_t> vacant_;
  std::vector<std::uint32_t> vacated_;
  std::vector<std::uint64_t> lost_;
  /// Of every slot that is not vacant. Ids are a peer's word, so two may be equal.
  std::unordered_multimap<std::uint64_t, std::uint32_t> by_id_;
  /// Slots, by id.
  std::unordered_map<std::uint64_t, std::uint32_t> members_;
  std::vector<std::uint32_t> surplus_;
  /// Their descriptors, which the daemon takes to be closed.
  StreamFds unbudgeted_;
  std::vector<std::uint32_t> outdated_;
  /// Spoiled buffers that the daemon still lists.
  std::unordered_set<std::uint64_t> spoiled_;
  std::vector<PendingFence> fences_;
  /// Each has a reference.
  std::vector<std::uint32_t> busy_;
  bool implicit_fences_ = false;
  const std::uint32_t given_size_;
  std::size_t listed_ = 0;
  /// For the buffers that are yet to come.
  std::optional<PromisedFds> promised_;
  std::uint64_t generation_ = 0;
  Needs needs_;
  /// The daemon sends a given buffer again once nobody reads it.
  bool daemon_resends_ = false;
  std::uint32_t swept_at_ = 0;
};

}  // namespace tensorheap::detail
