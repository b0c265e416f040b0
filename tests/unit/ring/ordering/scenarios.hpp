// A publisher and a subscriber that use the rings as client/stream does.
#pragma once

#include "modelled_ring.hpp"

namespace tensorheap::model {

enum class WhenFull { wait, drop_then_push, push_then_drop };
/// How the subscriber looks once more, after it has asked to be woken.
enum class LastLook { ready, has_frame, peek };

struct Traffic {
  WhenFull when_full = WhenFull::wait;
  std::uint32_t frames = 3;
  std::uint32_t depth = 1;
  std::uint32_t buffers = 3;
  /// The subscriber keeps each frame until it has the next, so that no return wakes the publisher
  /// in place of a lost wake-up for room.
  bool holds_last = false;
  /// After its second frame, the publisher takes the queue back and sends it again.
  bool requeues = false;
  /// So much that a frame's origin and sizes lie in its Overflow.
  bool full_metadata = false;
  /// Both sides spin, and never sleep.
  bool polls = false;
  abi::WakeBy wake_by = abi::wake_by_futex;
  LastLook last_look = LastLook::ready;
};

/// No frame is torn, repeated or out of order; each is received or dropped, and never both; no
/// buffer is written while it is read; and nobody sleeps for ever.
[[nodiscard]] std::unique_ptr<Scenario> stream(const Traffic& traffic);
/// A subscriber sleeps on two links, and a frame comes on each.
[[nodiscard]] std::unique_ptr<Scenario> two_links();
/// Another thread of the subscriber's process ends the link, and wakes the one that sleeps on it.
[[nodiscard]] std::unique_ptr<Scenario> woken_from_within();

/// The link that stream() uses.
[[nodiscard]] const abi::Link& first_link();
[[nodiscard]] bool is_ticket(const void* word);

}  // namespace tensorheap::model
