#include "stream/publisher_meter.hpp"

#include <utility>

namespace tensorheap::detail {

PublisherMeter::PublisherMeter(abi::PublisherCounters& counters, abi::PublisherTimes* times)
    : counters_(counters),
      unseen_(times == nullptr ? std::make_unique<abi::PublisherTimes>() : nullptr),
      times_(times == nullptr ? *unseen_ : *times),
      samples_(times_.samples) {
  // An earlier publisher may have had this place.
  for (abi::Word64* word : {&counters_.sent, &counters_.lost, &counters_.newer.time_ns,
                            &counters_.newer.sent, &counters_.older.time_ns, &times_.blocked_ns,
                            &times_.blocked_since_ns, &times_.skipped, &times_.samples.written}) {
    *word = 0;
  }
  counters_.in_flight = 0;
  times_.last_sent_ns = monotonic_ns();
}

[[gnu::noinline]] void PublisherMeter::sample(std::uint64_t sent, const FrameHeader& frame,
                                              const Extras* extras, std::int64_t now_ns,
                                              std::uint64_t caller) {
  const OriginView origin =
      (extras != nullptr ? extras->origin() : std::nullopt).value_or(OriginView{});
  samples_.add({.count = sent,
                .sequence = frame.sequence,
                .timestamp = frame.timestamp,
                .time_ns = now_ns,
                .span_ns = blocked_ns_,
                .origin_epoch = origin.epoch,
                .origin_sequence = origin.sequence,
                .detail = caller});
  if (now_ns - marked_ns_ < 1'000'000'000) return;
  constexpr auto relaxed = std::memory_order_relaxed;
  counters_.older.sent.store(counters_.newer.sent, relaxed);
  counters_.older.time_ns.store(std::exchange(marked_ns_, now_ns), relaxed);
  counters_.newer.sent.store(sent, relaxed);
  counters_.newer.time_ns.store(now_ns, relaxed);
}

// The coarse clock misjudges each short wait, but not their sum.
[[gnu::noinline]] void PublisherMeter::begin_block() {
  blocked_since_ns_ = coarse_ns();
  times_.blocked_since_ns.store(blocked_since_ns_, std::memory_order_relaxed);
}

[[gnu::noinline]] void PublisherMeter::end_block() {
  blocked_ns_ += coarse_ns() - std::exchange(blocked_since_ns_, 0);
  times_.blocked_since_ns.store(0, std::memory_order_relaxed);
  times_.blocked_ns.store(blocked_ns_, std::memory_order_release);
}

}  // namespace tensorheap::detail
