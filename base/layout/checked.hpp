#pragma once

#include <cstdint>
#include <limits>

#include "tensorheap/layout.hpp"

namespace tensorheap {

/// Size arithmetic saturates here, so that one comparison at the end catches every overflow.
inline constexpr std::uint64_t overflowed = std::numeric_limits<std::uint64_t>::max();

[[nodiscard]] constexpr std::uint64_t saturating_add(std::uint64_t a, std::uint64_t b) {
  std::uint64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? overflowed : sum;
}

[[nodiscard]] constexpr std::uint64_t saturating_multiply(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? overflowed : product;
}

/// The least multiple of `multiple` that is at least `value`. A multiple of 0 counts as 1.
[[nodiscard]] constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  if (multiple == 0 || value % multiple == 0) return value;
  return saturating_add(value, multiple - value % multiple);
}

[[nodiscard]] inline std::uint64_t end_of(const PlaneGeometry& plane) {
  return saturating_add(plane.offset, saturating_multiply(plane.stride, plane.rows));
}

}  // namespace tensorheap
