#pragma once

#include <bit>
#include <cstdint>

// Plans must be the same on every platform, which neither <random>'s distributions nor libm
// promise. So all of the search's arithmetic is in integers.
namespace tensorheap::planner {

[[nodiscard]] constexpr std::uint64_t scramble(std::uint64_t value) {
  value *= 0x9E3779B97F4A7C15;
  value ^= value >> 32;
  value *= 0xD6E8FEB86659FD93;
  return value ^ (value >> 32);
}

class Dice {
 public:
  /// From 0 to `bound` - 1.
  [[nodiscard]] std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>(scramble(++throws_) >> 1) % bound;
  }

 private:
  std::uint64_t throws_ = 0;
};

/// What a doubling adds to fixed_log().
inline constexpr std::int64_t octave = 256;

/// log2 of a positive `value`, times `octave`, straight between powers of two.
[[nodiscard]] constexpr std::int64_t fixed_log(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  const int zeros = std::countl_zero(bits);
  return (63 - zeros) * octave + static_cast<std::int64_t>((bits << zeros >> 55) & (octave - 1));
}

}  // namespace tensorheap::planner
