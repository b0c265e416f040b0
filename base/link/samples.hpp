// Rings of frames' times, which publishers and subscribers write for the operator. Each frame is
// sampled up to 1,000 a second, and that many beyond, so a fast stream pays one comparison a frame.
// The daemon reads them when asked. A torn or false sample can only make a report wrong.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "link/abi.hpp"

namespace tensorheap {

/// As abi::Sample, in private memory.
struct SampleCopy {
  /// Counts the ring's samples, from 1. Only a reader fills it in.
  std::uint64_t number = 0;
  std::uint64_t count = 0;
  std::uint64_t sequence = 0;
  std::int64_t timestamp = 0;
  std::int64_t time_ns = 0;
  std::int64_t span_ns = 0;
  std::uint64_t origin_epoch = 0;
  std::uint64_t origin_sequence = 0;
  std::uint64_t detail = 0;
};

/// Borrows an abi::Samples of any capacity.
struct SampleRing {
  SampleRing() = default;
  template <std::size_t Capacity>
  SampleRing(abi::Samples<Capacity>& samples)  // NOLINT(google-explicit-constructor): a view.
      : written(&samples.written), slots(samples.ring) {}

  abi::Word64* written = nullptr;
  std::span<abi::Sample> slots;
};

/// `link` is the memory of a link of revision 1.
[[nodiscard]] inline abi::LinkSamples& samples_of_link(std::byte* link, std::uint32_t capacity) {
  return *reinterpret_cast<abi::LinkSamples*>(link + abi::link_size(capacity, 1) -
                                              sizeof(abi::LinkSamples));
}

/// A default one takes no samples.
class SampleWriter {
 public:
  SampleWriter() = default;
  explicit SampleWriter(SampleRing ring) : ring_(ring), next_turn_ns_(0) {}

  /// Whether to sample a frame at this time, which may be coarse.
  [[nodiscard]] bool take_turn(std::int64_t now_ns) {
    constexpr std::int64_t between_ns = 1'000'000;
    // Enough for a burst of frames, and for the steps of the coarse clock.
    constexpr std::int64_t saved_up_ns = 32 * between_ns;
    if (now_ns < next_turn_ns_) return false;
    next_turn_ns_ = std::max(next_turn_ns_, now_ns - saved_up_ns) + between_ns;
    return true;
  }
  /// Returns its number.
  std::uint64_t add(const SampleCopy& sample);
  /// Sets that sample's span to end now, unless it has been overwritten.
  void end_span(std::uint64_t number) const;

 private:
  SampleRing ring_;
  std::int64_t next_turn_ns_ = INT64_MAX;
  std::uint64_t written_ = 0;
};

/// A time or a span that a peer wrote, which may be any number, as one from 0 to `now_ns`.
[[nodiscard]] inline std::int64_t bounded_time(const abi::Word64& word, std::int64_t now_ns) {
  return static_cast<std::int64_t>(std::min<std::uint64_t>(word, now_ns));
}

/// Oldest first. Times and spans are never negative, and no time is later than `now_ns`.
[[nodiscard]] std::vector<SampleCopy> read_samples(SampleRing ring, std::int64_t now_ns);

}  // namespace tensorheap
