#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "tensorheap/planner.hpp"

namespace tensorheap::planner {

/// Signed, so that differences are safe. validate() keeps every sum far below `unbounded`.
using Bytes = std::int64_t;
inline constexpr Bytes unbounded = std::numeric_limits<Bytes>::max() / 2;
inline constexpr Bytes not_pinned = -1;

/// The sections [first, last). A section is a set of buffers that are live together and that is
/// part of no larger such set, so two buffers meet exactly if they share a section.
struct Span {
  int first = 0;
  int last = 0;
  [[nodiscard]] int width() const { return last - first; }
  [[nodiscard]] bool meets(Span other) const { return first < other.last && other.first < last; }
  auto operator<=>(const Span&) const = default;
};

struct Item {
  Span span;
  Bytes size = 0;
  Bytes alignment = 1;
  Bytes pin = not_pinned;

  [[nodiscard]] bool is_free() const { return alignment == 1 && pin == not_pinned; }
  /// The lowest offset that it may take at or above `floor`.
  [[nodiscard]] Bytes rest_on(Bytes floor) const {
    if (pin != not_pinned) return floor <= pin ? pin : unbounded;
    return alignment == 1 ? floor : (floor + alignment - 1) / alignment * alignment;
  }
  auto operator<=>(const Item&) const = default;
};

/// A rectangle of an item that has gaps: its bytes [begin, end) during `span`.
struct Piece {
  Span span;
  Bytes begin = 0;
  Bytes end = 0;
};

struct Problem {
  std::vector<Item> items;
  int sections = 0;
  /// For each item, what it really occupies. Empty if no item has gaps.
  std::vector<std::vector<Piece>> pieces;
};

using Offsets = std::vector<Bytes>;

[[nodiscard]] Bytes height_of(const Problem& problem, const Offsets& offsets);

/// Buffers that meet no buffer outside their group.
struct Group {
  Problem problem;
  /// The request behind each item, in rising order.
  std::vector<std::size_t> requests;
};

struct Division {
  std::vector<Group> groups;
  Bytes peak_bytes = 0;
  std::int64_t peak_time = 0;
};

/// Turns time into sections and splits valid requests into groups. A request that never occupies a
/// byte is in no group.
[[nodiscard]] Division divide(std::span<const Request> requests);

}  // namespace tensorheap::planner
