#pragma once

#include <atomic>
#include <memory>

#include "link/ring.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::detail {

class MappedBuffer;
class LinkReceiver;
class SubscriberState;

/// A received frame, until its handle, its views and any publisher that forwards it have all let
/// go. Its subscriber owns it and uses it again, so that receiving allocates nothing.
class Loan {
 public:
  Loan(SubscriberState& owner, std::uint32_t position) : subscriber(owner), index(position) {}

  void retain() { references.fetch_add(1, std::memory_order_relaxed); }
  /// The last one gives the frame back.
  void release();

  SubscriberState& subscriber;
  /// Among its subscriber's loans.
  const std::uint32_t index;
  std::atomic<std::uint32_t> references = 0;
  /// It stays between frames for as long as the feed is read, which spares two locked steps.
  std::shared_ptr<LinkReceiver> feed;
  std::shared_ptr<MappedBuffer> block;
  UniqueFd fence;
  UniqueFd return_fence;
  /// It counts against the subscriber's hold, which it does until it is forwarded.
  bool held = false;
  /// It was forwarded to someone who may still be reading it.
  bool spoiled = false;
  ReceivedFrame frame;
};

}  // namespace tensorheap::detail
