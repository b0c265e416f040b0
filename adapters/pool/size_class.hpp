// Numbers are binned four to each doubling: 1, 2, ... 8, 10, 12, 14, 16, 20, 24...
#pragma once

#include <bit>
#include <cstdint>

namespace tensorheap::detail {

/// The last bin whose start is at most `number`, which is at least 1.
constexpr unsigned bin_below(std::uint64_t number) {
  const auto shift = static_cast<unsigned>(std::bit_width(number | 4)) - 3;
  return shift * 4 + static_cast<unsigned>(number >> shift);
}

/// The first bin whose start is at least `number`, which is at least 1.
constexpr unsigned bin_above(std::uint64_t number) { return bin_below(number - 1) + 1; }

constexpr std::uint64_t bin_start(unsigned bin) {
  return bin < 8 ? bin : std::uint64_t{4 + bin % 4} << (bin / 4 - 1);
}

static_assert(bin_below(1) == 1 && bin_below(9) == 8 && bin_start(bin_below(27)) == 24);
static_assert(bin_above(1) == 1 && bin_start(bin_above(9)) == 10 && bin_start(bin_above(16)) == 16);

}  // namespace tensorheap::detail
