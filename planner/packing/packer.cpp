#include "packing/packer.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "packing/fuse.hpp"
#include "packing/sweep.hpp"

namespace tensorheap::planner {

Packer::Packer(const Problem& problem, Offsets start, Budget& budget)
    : problem_(problem),
      budget_(budget),
      offsets_(std::move(start)),
      height_(height_of(problem, offsets_)),
      reorderer_(problem) {
  for (const Item& item : problem.items) {
    granule_ = std::gcd(granule_, item.size);
    if (item.pin != not_pinned) granule_ = std::gcd(granule_, item.pin);
    if (item.alignment > 1) granule_ = std::gcd(granule_, item.alignment);
  }
}

void Packer::work(Bytes goal, bool only_goal) {
  // The exact search does better than the heuristic if it is affordable, unless items have gaps,
  // which it cannot use.
  const std::uint64_t search_share = problem_.pieces.empty() ? 8 : 1;
  if (!can_afford_search() || heuristic_steps_ <= (fused_steps_ + exact_steps_) / search_share) {
    const std::uint64_t before = budget_.spent();
    use_heuristic(goal);
    heuristic_steps_ += budget_.spent() - before;
    return;
  }
  const Bytes capacity = only_goal ? goal : pick_capacity(goal);
  const bool fused = fused_steps_ <= exact_steps_ / 2;
  const std::uint64_t before = budget_.spent();
  if (fused) {
    search_fused(capacity);
  } else {
    search_exactly(capacity);
  }
  budget_.spend(problem_.sections);
  (fused ? fused_steps_ : exact_steps_) += budget_.spent() - before;
  ++searches_;
}

// The goal itself is often the easiest target, since it leaves the fewest choices. Just below the
// present plan is where a proof ends the work, and in between is where the gains are.
Bytes Packer::pick_capacity(Bytes goal) {
  const Bytes highest = std::max(goal, height_ - 1);
  const Bytes kind = searches_ < 4 ? 0 : random_.below(4);
  if (kind == 0) return goal;
  if (kind == 1) return highest;
  return highest - random_.below(((highest - goal) >> random_.below(3)) + 1);
}

bool Packer::can_afford_search() const {
  // One descent places every item, and looks along all of time for each.
  const std::uint64_t descent =
      problem_.items.size() * static_cast<std::uint64_t>(problem_.sections);
  constexpr std::uint64_t longest_descent = 100'000'000;
  return descent <= longest_descent;
}

void Packer::use_heuristic(Bytes goal) {
  constexpr std::array sweeps{SweepRank::width, SweepRank::area};
  const std::size_t turn = heuristic_turns_++;
  auto offsets = turn < sweeps.size() ? sweep_upward(problem_, sweeps[turn], budget_)
                                      : reorderer_.next(goal, budget_);
  if (offsets) offer(std::move(*offsets));
}

void Packer::search_fused(Bytes capacity) {
  constexpr int attempts = 4;
  const int skip_percent = fused_steps_ == 0 ? 0 : static_cast<int>(random_.below(20));
  const Fusion fusion(problem_, skip_percent, random_, budget_);
  if (fusion.problem().items.size() == problem_.items.size()) return;
  Search search(fusion.problem(), random_, budget_);
  Verdict verdict = Verdict::unknown;
  for (int attempt = 0; attempt < attempts && verdict == Verdict::unknown; ++attempt) {
    verdict = search.attempt(capacity / granule_ * granule_);
  }
  if (verdict == Verdict::fits) offer(fusion.expand(search.offsets()));
}

void Packer::search_exactly(Bytes capacity) {
  if (!search_) search_.emplace(problem_, random_, budget_);
  capacity = capacity / granule_ * granule_;
  const Verdict verdict = search_->attempt(capacity);
  if (verdict == Verdict::fits) offer(search_->offsets());
  if (verdict == Verdict::impossible && problem_.pieces.empty()) {
    proved_bound_ = std::max(proved_bound_, capacity + granule_);
  }
}

void Packer::offer(Offsets offsets) {
  const Bytes height = height_of(problem_, offsets);
  if (height >= height_) return;
  height_ = height;
  offsets_ = std::move(offsets);
}

}  // namespace tensorheap::planner
