#pragma once

#include <vector>

#include "packing/budget.hpp"
#include "packing/problem.hpp"
#include "packing/random.hpp"

namespace tensorheap::planner {

/// A smaller problem, in which items that make a rectangle together are one: those with the same
/// life are stacked, and those of the same size are chained where one dies as the other is born.
/// A plan for it is a plan for the original, but the reverse does not hold.
class Fusion {
 public:
  /// Each item is left alone with a chance of `spared_percent`.
  Fusion(const Problem& original, int skip_percent, Random& random, Budget& budget);

  [[nodiscard]] const Problem& problem() const { return fused_; }
  [[nodiscard]] Offsets expand(const Offsets& fused_offsets) const;

 private:
  struct Join {
    int part = 0;
    int host = 0;
    /// The part's offset within its host.
    Bytes offset = 0;
  };

  void stack(std::vector<int>& open);
  void chain(std::vector<int>& open);

  /// By original index. A host grows as it takes in parts, whose size becomes 0.
  std::vector<Item> items_;
  std::vector<Join> joins_;
  /// The original index of each fused item.
  std::vector<int> hosts_;
  Problem fused_;
};

}  // namespace tensorheap::planner
