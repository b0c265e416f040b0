#pragma once

#include <optional>
#include <vector>

#include "packing/budget.hpp"
#include "packing/problem.hpp"
#include "packing/random.hpp"

namespace tensorheap::planner {

/// A heuristic: first fit in a few standard orders, and then again and again in the best
/// order so far, with the items that ended up too high moved forward. It proves nothing, but it
/// scales to any size and knows about gaps.
class Reorderer {
 public:
  explicit Reorderer(const Problem& problem) : problem_(problem) {}

  /// One more pass. Nothing if the budget ends first.
  [[nodiscard]] std::optional<Offsets> next(Bytes target, Budget& budget);

 private:
  [[nodiscard]] std::vector<std::int64_t> standard_keys() const;
  [[nodiscard]] std::vector<std::int64_t> promoted_keys(Bytes target);

  const Problem& problem_;
  Random random_;
  int passes_ = 0;
  std::vector<std::int64_t> keys_;
  Offsets offsets_;
  Bytes height_ = unbounded;
  int passes_without_gain_ = 0;
};

}  // namespace tensorheap::planner
