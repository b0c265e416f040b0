#pragma once

#include <bit>
#include <cstdint>

// Plans must be the same on every platform, which neither <random>'s distributions nor libm
// promise. So all of the search's arithmetic is in integers.
namespace tensorheap::planner {

[[nodiscard]] constexpr std::uint64_t mix_bits(std::uint64_t value) {
  value *= 0x9E3779B97F4A7C15;
  value ^= value >> 32;
  value *= 0xD6E8FEB86659FD93;
  return value ^ (value >> 32);
}

class Random {
 public:
  /// From 0 to `bound` - 1.
  [[nodiscard]] std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>(mix_bits(++counter_) >> 1) % bound;
  }

 private:
  std::uint64_t counter_ = 0;
};

/// fixed_log() of 2.
inline constexpr std::int64_t fixed_log_scale = 256;

/// log2 of a positive `value`, times fixed_log_scale, interpolated linearly between powers of two.
[[nodiscard]] constexpr std::int64_t fixed_log(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  const int zeros = std::countl_zero(bits);
  return (63 - zeros) * fixed_log_scale +
         static_cast<std::int64_t>((bits << zeros >> 55) & (fixed_log_scale - 1));
}

}  // namespace tensorheap::planner
