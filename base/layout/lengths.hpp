// Sizes that vary. A frame's *lengths* are the actual values of its layout's UpTo sizes, field by
// field: a tensor's in the order of its axes, and an image's height before its width.
//
// The layout of a frame follows from its buffer's bounds and its lengths alone, so both ends of a
// link work out the same one. A tensor is row-major at its actual shape. Fields and planes keep
// their offsets. An image whose rows are packed at its largest has them packed at every width, and
// any other keeps its strides.
#pragma once

#include <array>

#include "tensorheap/layout.hpp"

namespace tensorheap {

/// A length from outside, where a flag says whether it is a bound. A plain one that would look like
/// a bound becomes the largest plain one, which is refused later.
template <std::unsigned_integral Length>
[[nodiscard]] constexpr Length length_or_bound(Length value, bool is_bound) {
  const Length bound = UpTo{value};
  return is_bound ? bound : at_most(bound);
}

/// A tensor's shape as the protocol has it: plain numbers, and a bit for each that is a bound.
struct PlainShape {
  std::vector<std::uint64_t> lengths;
  std::uint32_t varying_axes = 0;
};
[[nodiscard]] PlainShape split_shape(std::span<const std::uint64_t> shape);
[[nodiscard]] std::vector<std::uint64_t> join_shape(PlainShape plain);

/// What resizing deals in: a tensor's shape, an image's height and width, or a blob's size.
struct Shape {
  std::array<std::uint64_t, max_rank> lengths = {};
  std::size_t rank = 0;
  [[nodiscard]] std::span<const std::uint64_t> span() const { return {lengths.data(), rank}; }
};

// Only largest_lengths() allocates, unless it is for an error. Layouts must be complete.

/// For anything but a record. Bounds stay marked.
[[nodiscard]] Shape shape_of(const Layout& layout);

[[nodiscard]] std::size_t count_varying(const Layout& layout);
[[nodiscard]] std::vector<std::uint64_t> largest_lengths(const Layout& bounds);

/// For lengths from a peer: Code::protocol unless there is one within each bound.
[[nodiscard]] Result<> check_lengths(const Layout& bounds, std::span<const std::uint64_t> lengths);

/// Changes those of `lengths` that belong to `field` (empty unless `bounds` is a record), so that
/// it has `shape`. An image's shape may end with its channels. A failure changes nothing.
[[nodiscard]] Result<> choose_lengths(const Layout& bounds, std::string_view field,
                                      std::span<const std::uint64_t> shape,
                                      std::span<std::uint64_t> lengths);

/// Resizes `actual`, which began as largest(bounds), to checked `lengths`.
void apply_lengths(const Layout& bounds, std::span<const std::uint64_t> lengths, Layout& actual);

}  // namespace tensorheap
