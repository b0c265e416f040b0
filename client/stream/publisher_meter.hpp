#pragma once

#include <memory>
#include <optional>

#include "link/frame.hpp"
#include "link/samples.hpp"
#include "os/deadline.hpp"

namespace tensorheap::detail {

/// What a publisher tells the operator, through its client's page: its rate, when it sent each
/// frame, and how long it was kept waiting. Nothing here bears on the stream itself.
class PublisherMeter {
 public:
  /// Both are borrowed, and `times` may be null.
  PublisherMeter(abi::PublisherCounters& counters, abi::PublisherTimes* times);

  /// Counts one of `sent` frames so far. `now_ns` is from coarse_ns() unless it is `exact`. For a
  /// worker's reply, `caller` is who gets it.
  void count(std::uint64_t sent, const FrameHeader& frame, const Extras* extras,
             std::int64_t now_ns, bool exact = false, std::uint64_t caller = 0) {
    counters_.sent.store(sent, std::memory_order_relaxed);
    times_.last_sent_ns.store(now_ns, std::memory_order_relaxed);
    if (!samples_.take_turn(now_ns)) return;
    sample(sent, frame, extras, exact ? now_ns : monotonic_ns(), caller);
  }
  /// It wants to go on, and cannot. That lasts until unblock(), however often it tries.
  void block() {
    if (blocked_since_ns_ == 0) begin_block();
  }
  void unblock() {
    if (blocked_since_ns_ != 0) end_block();
  }
  void count_skipped(std::uint64_t frames) { times_.skipped += frames; }

 private:
  void sample(std::uint64_t sent, const FrameHeader& frame, const Extras* extras,
              std::int64_t now_ns, std::uint64_t caller);
  void begin_block();
  void end_block();

  abi::PublisherCounters& counters_;
  /// Stands in where the page has no room.
  std::unique_ptr<abi::PublisherTimes> unseen_;
  abi::PublisherTimes& times_;
  SampleWriter samples_;
  std::int64_t blocked_since_ns_ = 0;
  std::int64_t blocked_ns_ = 0;
  std::int64_t marked_ns_ = 0;
};

}  // namespace tensorheap::detail
