#pragma once

#include <optional>
#include <vector>

#include "packing/budget.hpp"
#include "packing/problem.hpp"

namespace tensorheap::planner {

/// Indices of items.
using Order = std::vector<int>;

/// Puts the pinned items in place, then each other one into the lowest gap that is free for its
/// whole life. Nothing if the budget ends first.
[[nodiscard]] std::optional<Offsets> first_fit(const Problem& problem, const Order& order,
                                               Budget& budget);

/// The highest key first and, as in TFLite Micro, the last of equals first.
[[nodiscard]] Order order_by(const std::vector<std::int64_t>& keys);

/// The plan that TFLite Micro's GreedyMemoryPlanner makes.
[[nodiscard]] Offsets greedy(const Problem& problem, Budget& endless);

}  // namespace tensorheap::planner
