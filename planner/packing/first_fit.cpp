#include "packing/first_fit.hpp"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

namespace tensorheap::planner {
namespace {

struct Range {
  Bytes begin = 0;
  Bytes end = 0;
};

/// Sorted, and merged where they touch.
using Ranges = std::vector<Range>;

/// A list that is to take in a range, and the part of it in which that range's place must be.
struct Addition {
  Ranges* ranges = nullptr;
  Ranges::iterator first;
  std::ptrdiff_t count = 0;
};

/// Moves each `first` to the first range that reaches `offset`. The lists are seldom in a cache, so
/// they are all searched in step, and their misses overlap.
void find_places(std::span<Addition> additions, Bytes offset) {
  std::ptrdiff_t longest = 0;
  for (const Addition& one : additions) longest = std::max(longest, one.count);
  for (; longest > 1; longest -= longest / 2) {
    for (Addition& one : additions) {
      if (one.count == 0) continue;
      const std::ptrdiff_t half = one.count / 2;
      one.first += half & -static_cast<std::ptrdiff_t>(one.first[half].end < offset);
      one.count -= half;
    }
  }
  for (Addition& one : additions) one.first += one.count == 1 && one.first->end < offset ? 1 : 0;
}

void unite(Ranges& ranges, Ranges::iterator first, Range added) {
  auto last = first;
  for (; last != ranges.end() && last->begin <= added.end; ++last) {
    added = {std::min(added.begin, last->begin), std::max(added.end, last->end)};
  }
  if (first == last) {
    ranges.insert(first, added);
  } else {
    *first = added;
    ranges.erase(first + 1, last);
  }
}

/// Passes over most of the ranges that end at or below `offset`, in long strides and then short.
const Range* skip_below(const Range* next, const Range* end, Bytes offset) {
  constexpr std::ptrdiff_t short_stride = 16;
  if (end - next <= short_stride || next[short_stride].end > offset) return next;
  for (const std::ptrdiff_t stride : {8 * short_stride, short_stride}) {
    while (end - next > stride && next[stride].end <= offset) next += stride;
  }
  return next;
}

/// Which bytes are taken when: a binary tree over the sections. What a span can collide with is a
/// few merged lists, where comparing with every placed buffer would take quadratic time.
class Occupancy {
 public:
  Occupancy(const Problem& problem, Budget& budget) : budget_(budget) {
    std::vector<int> edges_up_to(problem.sections + 1);
    std::int64_t widths = 0;
    for (const Item& item : problem.items) {
      ++edges_up_to[item.span.first];
      ++edges_up_to[item.span.last];
      widths += item.span.width();
    }
    std::partial_sum(edges_up_to.begin(), edges_up_to.end(), edges_up_to.begin());
    widest_cover_ = std::max<std::int64_t>(widths / std::ssize(problem.items) / 4, 1);
    root_ = grow({0, problem.sections}, edges_up_to);
  }

  void take(std::span<const Piece> pieces, Bytes offset) {
    for (const Piece& piece : pieces) {
      const Range range{offset + piece.begin, offset + piece.end};
      additions_.clear();
      take(root_, {piece.span, range.begin, range.end});
      find_places(additions_, range.begin);
      for (const Addition& one : additions_) unite(*one.ranges, one.first, range);
    }
  }

  Bytes lowest_gap(const Item& item, std::span<const Piece> pieces) {
    cursors_.clear();
    filtered_in_use_ = 0;
    for (const Piece& piece : pieces) collect(root_, piece);
    // Wide nodes have the fewest holes, so they carry the offset furthest.
    std::ranges::sort(cursors_, {},
                      [](const Cursor& one) { return std::pair(-one.width, one.number); });
    Bytes offset = 0;
    std::uint64_t steps = 0;
    for (std::size_t index = 0; index < cursors_.size(); ++steps) {
      Cursor& cursor = cursors_[index];
      const Piece piece = *cursor.piece;
      const Bytes before = offset;
      const Range* next =
          cursor.width > 0 ? skip_below(cursor.next, cursor.end, offset) : cursor.next;
      for (; next != cursor.end && next->begin < offset + piece.end; ++next, ++steps) {
        offset = std::max(offset, next->end - piece.begin);
      }
      cursor.next = next;
      const Bytes unaligned = std::exchange(offset, item.rest_on(offset));
      index = offset == before || (index == 0 && offset == unaligned) ? index + 1 : 0;
    }
    budget_.spend(steps);
    return offset;
  }

 private:
  struct Node {
    Span time;
    /// Taken for all of the node's time, and not noted in the nodes below.
    Ranges cover;
    /// Taken at some time, by whatever is noted here or below.
    Ranges any;
    /// In a leaf: what begins or ends within its time, from the lowest offset up.
    std::vector<Piece> partial;
    /// None in a leaf.
    std::vector<Node> halves;
  };

  /// Ranges from the lowest offset up, which `piece` must avoid.
  struct Cursor {
    const Range* next = nullptr;
    const Range* end = nullptr;
    const Piece* piece = nullptr;
    /// Of its node's time. 0 if its ranges may overlap.
    int width = 0;
    std::size_t number = 0;
  };

  /// What a search of a list and a likely cache miss cost, in steps.
  static constexpr std::uint64_t visit_steps = 40;
  /// Scanning this many neighbours in a row is quicker than following pointers to the right few.
  static constexpr int most_edges_in_leaf = 1024;

  static bool within(Span inner, Span outer) {
    return outer.first <= inner.first && inner.last <= outer.last;
  }

  static Node grow(Span time, const std::vector<int>& edges_up_to) {
    Node node{time};
    if (edges_up_to[time.last - 1] - edges_up_to[time.first] > most_edges_in_leaf) {
      const int middle = std::midpoint(time.first, time.last);
      node.halves.push_back(grow({time.first, middle}, edges_up_to));
      node.halves.push_back(grow({middle, time.last}, edges_up_to));
    }
    return node;
  }

  /// Few spans contain a very wide node, so its list would cost more to keep than it saves.
  [[nodiscard]] bool keeps_any(const Node& node) const {
    return node.time.width() <= 16 * widest_cover_;
  }

  void take(Node& node, const Piece& taken) {
    const auto add_to = [&](Ranges& ranges) {
      additions_.push_back({&ranges, ranges.begin(), std::ssize(ranges)});
    };
    budget_.spend(visit_steps);
    if (keeps_any(node)) add_to(node.any);
    const bool is_leaf = node.halves.empty();
    if (within(node.time, taken.span) && (is_leaf || node.time.width() <= widest_cover_)) {
      add_to(node.cover);
    } else if (is_leaf) {
      node.partial.insert(std::ranges::upper_bound(node.partial, taken.begin, {}, &Piece::begin),
                          taken);
    } else {
      for (Node& half : node.halves) {
        if (half.time.meets(taken.span)) take(half, taken);
      }
    }
  }

  void collect(const Node& node, const Piece& piece) {
    if (within(node.time, piece.span) && keeps_any(node)) {
      add_cursor(node.any, piece, node.time.width());
      return;
    }
    add_cursor(node.cover, piece, node.time.width());
    for (const Node& half : node.halves) {
      if (half.time.meets(piece.span)) collect(half, piece);
    }
    if (node.partial.empty()) return;
    if (filtered_in_use_ == filtered_.size()) filtered_.emplace_back();
    Ranges& met = filtered_[filtered_in_use_++];
    met.resize(node.partial.size());
    std::size_t count = 0;
    // Without branches, which would be mispredicted half of the time.
    for (const Piece& taken : node.partial) {
      met[count] = {taken.begin, taken.end};
      count +=
          std::max(taken.span.first, piece.span.first) < std::min(taken.span.last, piece.span.last)
              ? 1
              : 0;
    }
    met.resize(count);
    budget_.spend(2 * node.partial.size());
    add_cursor(met, piece, 0);
  }

  void add_cursor(const Ranges& ranges, const Piece& piece, int width) {
    if (ranges.empty()) return;
    budget_.spend(visit_steps);
    cursors_.push_back(
        {ranges.data(), ranges.data() + ranges.size(), &piece, width, cursors_.size()});
  }

  Node root_;
  /// Spans are handed down to nodes this narrow, so that the lists of wider ones are complete.
  std::int64_t widest_cover_ = 1;
  std::vector<Addition> additions_;
  std::vector<Cursor> cursors_;
  std::deque<Ranges> filtered_;
  std::size_t filtered_in_use_ = 0;
  Budget& budget_;
};

}  // namespace

std::optional<Offsets> first_fit(const Problem& problem, const Order& order, Budget& budget) {
  Occupancy occupancy(problem, budget);
  Offsets offsets(problem.items.size());
  for (const bool pinned : {true, false}) {
    for (const int index : order) {
      const Item& item = problem.items[index];
      if ((item.pin != not_pinned) != pinned) continue;
      if (budget.is_over()) return std::nullopt;
      const Piece whole{item.span, 0, item.size};
      const auto pieces = problem.pieces.empty() ? std::span(&whole, 1) : problem.pieces[index];
      offsets[index] = pinned ? item.pin : occupancy.lowest_gap(item, pieces);
      occupancy.take(pieces, offsets[index]);
    }
  }
  return offsets;
}

Order order_by(const std::vector<std::int64_t>& keys) {
  Order order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](int index) { return std::pair(keys[index], index); });
  return order;
}

Offsets greedy(const Problem& problem, Budget& endless) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(problem.items.size());
  for (const Item& item : problem.items) sizes.push_back(item.size);
  return *first_fit(problem, order_by(sizes), endless);
}

}  // namespace tensorheap::planner
