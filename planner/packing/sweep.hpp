#pragma once

#include <optional>

#include "packing/budget.hpp"
#include "packing/problem.hpp"

namespace tensorheap::planner {

enum class SweepRank { width, area };

/// The fastest heuristic: again and again, put the highest-ranked item that fits into the lowest
/// valley, and fill up a valley that none fits. Gaps count as occupied. Nothing if an item is
/// pinned, or if the budget ends first.
[[nodiscard]] std::optional<Offsets> sweep_upward(const Problem& problem, SweepRank rank,
                                                  Budget& budget);

}  // namespace tensorheap::planner
