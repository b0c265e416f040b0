#pragma once

#include <optional>

#include "packing/budget.hpp"
#include "packing/problem.hpp"
#include "packing/random.hpp"
#include "packing/reorder.hpp"
#include "packing/search.hpp"

namespace tensorheap::planner {

/// Improves the plan of one group, by giving each method its turn.
class Packer {
 public:
  Packer(const Problem& problem, Offsets start, Budget& budget);

  [[nodiscard]] const Offsets& offsets() const { return offsets_; }
  [[nodiscard]] Bytes height() const { return height_; }
  /// The search has shown that no plan is lower than this.
  [[nodiscard]] Bytes proved_bound() const { return proved_bound_; }

  /// Does a bounded amount of work towards a plan no higher than `goal`. With `only_goal`, plans
  /// that are lower than the present one but miss the goal are not sought.
  void work(Bytes goal, bool only_goal);

 private:
  [[nodiscard]] Bytes pick_capacity(Bytes goal);
  [[nodiscard]] bool can_afford_search() const;
  void use_heuristic(Bytes goal);
  void search_fused(Bytes capacity);
  void search_exactly(Bytes capacity);
  void offer(Offsets offsets);

  const Problem& problem_;
  Budget& budget_;
  Random random_;
  Offsets offsets_;
  Bytes height_;
  Bytes proved_bound_ = 0;
  /// Every height that the search can reach is a multiple of this.
  Bytes granule_ = 0;
  Reorderer reorderer_;
  std::optional<Search> search_;
  int heuristic_turns_ = 0;
  int searches_ = 0;
  std::uint64_t heuristic_steps_ = 0;
  std::uint64_t fused_steps_ = 0;
  std::uint64_t exact_steps_ = 0;
};

}  // namespace tensorheap::planner
