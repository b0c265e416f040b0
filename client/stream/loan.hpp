#pragma once

#include <atomic>
#include <memory>

#include "fence/fence.hpp"
#include "link/ring.hpp"

namespace tensorheap::detail {

class MappedBuffer;
class LinkReceiver;
class SubscriberState;

/// A received frame, until its handle, its views and any publisher that forwards it have all let
/// go. Its subscriber owns it and uses it again, so that receiving allocates nothing.
class Loan {
 public:
  Loan(SubscriberState& owner, std::uint32_t position) : subscriber(owner), index(position) {}

  /// The weight of a reference: the program's own, or that of a call of a service.
  enum Reference : std::uint64_t { plain = 1, of_call = std::uint64_t{1} << 32 };

  void retain(Reference kind = plain) { references.fetch_add(kind, std::memory_order_relaxed); }
  /// The last one gives the frame back.
  void release(Reference kind = plain);
  /// The program has let go of it, so it goes back without the program's help.
  [[nodiscard]] bool only_in_calls() const { return references.load() % of_call == 0; }

  /// Its own, unless it came with one.
  [[nodiscard]] OriginView origin() const;

  SubscriberState& subscriber;
  /// Among its subscriber's loans.
  const std::uint32_t index;
  std::atomic<std::uint64_t> references = 0;
  /// It stays between frames for as long as the link is read, which spares two atomic steps.
  std::shared_ptr<LinkReceiver> link;
  std::shared_ptr<MappedBuffer> buffer;
  /// As the publisher sent it, so not yet known to be a fence.
  UniqueFd fence;
  Fence return_fence;
  /// It counts against the subscriber's hold, which it does until it is forwarded.
  bool held = false;
  /// It has gone back with its fence, and is kept only to see that signal.
  bool returned = false;
  /// Its buffer is of a given pool, and is counted in the link's DriverLoans.
  bool given = false;
  /// Someone out of sight may still be reading it.
  bool spoiled = false;
  /// It is a service's request, and its worker must hear when the handle is released.
  bool owes_answer = false;
  /// It has gone back already, or never will, and is kept only for the sake of its views.
  bool only_mapped = false;
  /// What SampleWriter::add() gave for it, or 0.
  std::uint64_t sample = 0;
  FrameCopy frame;
};

/// Counts the buffers that publishers have taken from this process's subscribers for good, so that
/// a forwarding publisher knows when to look for its own.
inline std::atomic<std::uint32_t> retired_buffers = 0;

}  // namespace tensorheap::detail
