#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/result.hpp"

/// Lifetimes in, offsets out. Nothing here needs a daemon.
namespace tensorheap::planner {

inline constexpr std::size_t max_requests = 1'000'000;
/// The limit on all sizes and alignments together, plus the highest fixed offset.
inline constexpr std::uint64_t max_total_bytes = std::uint64_t{1} << 60;
/// A step is one look at one buffer or one stretch of time.
inline constexpr std::uint64_t default_steps = 200'000'000;
inline constexpr std::uint64_t default_steps_to_fit = 20 * default_steps;

/// A part of a lifetime, [lower, upper), in which a buffer occupies only its own bytes
/// [window_begin, window_end): by default, none.
struct Gap {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::uint64_t window_begin = 0;
  std::uint64_t window_end = 0;
  bool operator==(const Gap&) const = default;
};

/// A buffer to be placed. It is live from time `lower` up to, but not including, `upper`.
struct Request {
  /// Names it in errors.
  std::string id;
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::uint64_t size = 0;
  /// Its offset is a multiple of this.
  std::uint64_t alignment = 1;
  /// Fixes its place.
  std::optional<std::uint64_t> offset;
  /// In order of time.
  std::vector<Gap> gaps;
  bool operator==(const Request&) const = default;
};

struct Options {
  /// Stop at the first plan that fits in this, and fail with Code::exhausted if there is none.
  std::optional<std::uint64_t> capacity;
  /// The budget for improving on the greedy plan. Unset: `default_steps`, or with a capacity
  /// `default_steps_to_fit`, or with a time limit no end.
  std::optional<std::uint64_t> steps;
  /// With this, and only with this, the same input can give different plans.
  std::optional<std::chrono::duration<double>> time_limit;
};

struct Plan {
  /// One for each request.
  std::vector<std::uint64_t> offsets;
  /// The highest offset plus size. Never more than `greedy_bytes`.
  std::uint64_t arena_bytes = 0;
  /// The most bytes that are live at once, or the end of the highest fixed buffer if that is more.
  std::uint64_t lower_bound = 0;
  /// What TFLite Micro's method needs: largest first, each into the lowest gap.
  std::uint64_t greedy_bytes = 0;
  /// No smaller plan exists: this one meets the bound, or the search ruled out all others.
  bool optimal = false;
  /// The first time at which the most bytes are live.
  std::int64_t peak_time = 0;
  std::uint64_t steps = 0;
};

/// Places the buffers so that no two overlap while both are live. Every plan has passed check().
[[nodiscard]] Result<Plan> plan(std::span<const Request> requests, const Options& options = {});

/// Checks sizes, lifetimes, gaps and alignments, and the limits above.
[[nodiscard]] Result<> validate(std::span<const Request> requests);

/// Checks offsets from any source for overlap, alignment, fixed places and fit. It shares no code
/// with the search.
[[nodiscard]] Result<> check(std::span<const Request> requests,
                             std::span<const std::uint64_t> offsets, std::uint64_t arena_bytes);

}  // namespace tensorheap::planner
