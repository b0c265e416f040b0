// The samples of a trace, gathered from one list of tracks after another.
#pragma once

#include <map>
#include <vector>

#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::cli {

class Timeline {
 public:
  /// A frame's sending, or its receipt.
  struct Step {
    v1::Track::Sample sample;
    std::vector<std::uint64_t> flows_begun;
    std::vector<std::uint64_t> flows_ended;
  };
  struct Track {
    /// Without its samples.
    v1::Track about;
    /// By the sample's number.
    std::map<std::uint64_t, Step> steps;
  };

  /// What happened before `start_ns` is left out.
  explicit Timeline(std::uint64_t start_ns) : start_ns_(start_ns), end_ns_(start_ns) {}

  void add(v1::TrackList list);
  /// Joins each sending to its receipts, and each receipt to what its process made of it. A flow is
  /// made only where both ends were sampled. Call it once, at the end. Returns how many there are.
  std::uint64_t connect();

  [[nodiscard]] const std::map<std::uint64_t, Track>& tracks() const { return tracks_; }
  [[nodiscard]] std::uint64_t steps() const { return steps_; }
  [[nodiscard]] std::uint64_t end_ns() const { return end_ns_; }

 private:
  std::map<std::uint64_t, Track> tracks_;
  std::uint64_t steps_ = 0;
  std::uint64_t start_ns_;
  std::uint64_t end_ns_;
};

/// In Perfetto's format.
[[nodiscard]] std::string perfetto_trace(const Timeline& timeline);

}  // namespace tensorheap::cli
