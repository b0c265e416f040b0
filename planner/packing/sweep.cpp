#include "packing/sweep.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "packing/random.hpp"

namespace tensorheap::planner {
namespace {

/// The unplaced items in order of birth, under a tree that finds the best one within a span.
class WaitingItems {
 public:
  WaitingItems(const Problem& problem, SweepRank rank, Budget& budget)
      : items_(problem.items),
        by_birth_(items_.size()),
        leaves_(std::bit_ceil(items_.size())),
        nodes_(2 * leaves_),
        budget_(budget) {
    std::iota(by_birth_.begin(), by_birth_.end(), 0);
    std::ranges::sort(by_birth_, {},
                      [&](int index) { return std::pair(items_[index].span.first, index); });
    const std::int64_t size_weight = rank == SweepRank::area ? 1024 : 1;
    for (std::size_t place = 0; place < items_.size(); ++place) {
      const Item& item = items_[by_birth_[place]];
      nodes_[leaves_ + place] = {
          1024 * fixed_log(item.span.width()) + size_weight * fixed_log(item.size), item.span.first,
          item.span.last};
    }
    for (std::size_t node = leaves_ - 1; node > 0; --node) refresh(node);
  }

  [[nodiscard]] bool empty() const { return nodes_[1].rank == none; }

  /// Removes and returns the best item that lies within `valley`.
  std::optional<int> take_best(Span valley) {
    std::size_t best = 0;
    find_best(1, valley, best);
    if (best == 0) return std::nullopt;
    nodes_[best] = {};
    for (std::size_t node = best / 2; node > 0; node /= 2) refresh(node);
    return by_birth_[best - leaves_];
  }

 private:
  static constexpr std::int64_t none = -1;

  /// The extremes among the items below it.
  struct Node {
    std::int64_t rank = none;
    int latest_birth = -1;
    int earliest_death = std::numeric_limits<int>::max();
  };

  void refresh(std::size_t node) {
    const Node& left = nodes_[2 * node];
    const Node& right = nodes_[2 * node + 1];
    nodes_[node] = {std::max(left.rank, right.rank),
                    std::max(left.latest_birth, right.latest_birth),
                    std::min(left.earliest_death, right.earliest_death)};
  }

  void find_best(std::size_t node, Span valley, std::size_t& best) {
    budget_.spend(4);
    const auto [rank, latest_birth, earliest_death] = nodes_[node];
    if (rank <= nodes_[best].rank || latest_birth < valley.first || earliest_death > valley.last)
      return;
    if (node >= leaves_) {
      best = node;
      return;
    }
    const std::size_t likelier =
        2 * node + (nodes_[2 * node + 1].rank > nodes_[2 * node].rank ? 1 : 0);
    find_best(likelier, valley, best);
    find_best(likelier ^ 1, valley, best);
  }

  const std::vector<Item>& items_;
  std::vector<int> by_birth_;
  std::size_t leaves_;
  /// Node 0 stays empty, and stands for no item.
  std::vector<Node> nodes_;
  Budget& budget_;
};

/// The floor as runs of equal height, between two endless walls.
class Levels {
 public:
  explicit Levels(int sections) : floor_from_{{-1, unbounded}, {sections, unbounded}} {
    start(0, 0);
  }

  struct Valley {
    Span span;
    Bytes floor = 0;
    Bytes lower_wall = 0;
  };

  [[nodiscard]] Valley lowest() const {
    const auto [floor, first] = *by_floor_.begin();
    const auto level = floor_from_.find(first);
    const auto next = std::next(level);
    return {{first, next->first}, floor, std::min(std::prev(level)->second, next->second)};
  }

  /// `span` is part of the lowest valley.
  void raise(const Valley& valley, Span span, Bytes floor) {
    if (span.first == valley.span.first) end(span.first);
    if (span.last < valley.span.last) start(span.last, valley.floor);
    const auto next = floor_from_.find(span.last);
    const Bytes floor_before = std::prev(next)->second;
    if (next->second == floor) end(span.last);
    if (floor_before != floor) start(span.first, floor);
  }

 private:
  void start(int first, Bytes floor) {
    floor_from_.emplace(first, floor);
    by_floor_.emplace(floor, first);
  }
  void end(int first) { by_floor_.erase({floor_from_.extract(first).mapped(), first}); }

  std::map<int, Bytes> floor_from_;
  std::set<std::pair<Bytes, int>> by_floor_;
};

}  // namespace

std::optional<Offsets> sweep_upward(const Problem& problem, SweepRank rank, Budget& budget) {
  constexpr std::uint64_t steps_per_change = 150;
  if (std::ranges::any_of(problem.items, [](const Item& item) { return item.pin != not_pinned; })) {
    return std::nullopt;
  }
  WaitingItems waiting(problem, rank, budget);
  Levels levels(problem.sections);
  Offsets offsets(problem.items.size());
  while (!waiting.empty()) {
    if (budget.is_over()) return std::nullopt;
    budget.spend(steps_per_change);
    const Levels::Valley valley = levels.lowest();
    if (const auto index = waiting.take_best(valley.span)) {
      const Item& item = problem.items[*index];
      offsets[*index] = item.rest_on(valley.floor);
      levels.raise(valley, item.span, offsets[*index] + item.size);
    } else {
      levels.raise(valley, valley.span, valley.lower_wall);
    }
  }
  return offsets;
}

}  // namespace tensorheap::planner
