#include <algorithm>
#include <memory>
#include <queue>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "packing/first_fit.hpp"
#include "packing/packer.hpp"
#include "tensorheap/planner.hpp"

namespace tensorheap::planner {
namespace {

Result<> check_fixed_buffers(std::span<const Request> requests) {
  std::vector<Request> fixed;
  std::vector<std::uint64_t> offsets;
  for (const Request& request : requests) {
    if (!request.offset) continue;
    fixed.push_back(request);
    offsets.push_back(*request.offset);
  }
  if (auto checked = check(fixed, offsets, overflowed); !checked) {
    return fail(Code::conflict, "the fixed offsets cannot be kept: ", checked.error().message);
  }
  return {};
}

std::uint64_t step_limit(const Options& options) {
  if (options.steps) return *options.steps;
  if (options.time_limit) return overflowed;
  return options.capacity ? default_steps_to_fit : default_steps;
}

/// Works on whichever group is highest, since only that one decides the arena's size. Returns the
/// size below which there is proved to be no plan.
Bytes improve(const std::vector<Group>& groups, std::vector<Offsets>& offsets, Bytes bound,
              std::optional<Bytes> capacity, Budget& budget) {
  std::vector<std::unique_ptr<Packer>> packers(groups.size());
  std::priority_queue<std::pair<Bytes, std::size_t>> by_height;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    by_height.emplace(height_of(groups[index].problem, offsets[index]), index);
  }
  while (!by_height.empty() && bound <= capacity.value_or(bound) && !budget.is_over()) {
    const auto [height, index] = by_height.top();
    const Bytes goal = capacity.value_or(bound);
    if (height <= goal) break;
    by_height.pop();
    auto& packer = packers[index];
    if (!packer) packer = std::make_unique<Packer>(groups[index].problem, offsets[index], budget);
    packer->work(goal, capacity.has_value());
    bound = std::max(bound, packer->proved_bound());
    if (packer->height() < height) offsets[index] = packer->offsets();
    by_height.emplace(packer->height(), index);
    if (packer->height() <= goal) packer.reset();
  }
  return bound;
}

void record(std::span<const Request> requests, const std::vector<Group>& groups,
            const std::vector<Offsets>& offsets, Plan& result) {
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (std::size_t item = 0; item < offsets[group].size(); ++item) {
      result.offsets[groups[group].requests[item]] = offsets[group][item];
    }
  }
  result.arena_bytes = 0;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    result.arena_bytes = std::max(result.arena_bytes, result.offsets[index] + requests[index].size);
  }
}

Failure does_not_fit(const Plan& best, std::uint64_t bound, std::uint64_t capacity) {
  if (bound > capacity) {
    return fail(Code::exhausted, "no plan fits: needed ", best.optimal ? "" : "at least ", bound,
                " bytes, only ", capacity, " available");
  }
  return fail(Code::exhausted, "found no plan that fits within the budget: the best needed ",
              best.arena_bytes, " bytes, only ", capacity, " available. The lower bound is ", bound,
              ", so a longer search may find one");
}

}  // namespace

Result<Plan> plan(std::span<const Request> requests, const Options& options) {
  if (options.time_limit && !(options.time_limit->count() >= 0)) {
    return fail(Code::invalid_argument, "the time limit must be 0 seconds or more");
  }
  Budget budget(step_limit(options), options.time_limit);
  TH_TRY(validate(requests));
  TH_TRY(check_fixed_buffers(requests));

  const Division division = divide(requests);
  Plan result{.lower_bound = static_cast<std::uint64_t>(division.peak_bytes),
              .peak_time = division.peak_time};
  for (const Request& request : requests) {
    result.offsets.push_back(request.offset.value_or(0));
    result.lower_bound = std::max(result.lower_bound, result.offsets.back() + request.size);
  }

  std::vector<Offsets> offsets;
  offsets.reserve(division.groups.size());
  Budget endless(overflowed);
  for (const Group& group : division.groups) offsets.push_back(greedy(group.problem, endless));
  // Where one pass costs more than the whole default budget, a search would get nowhere.
  if (!options.steps && endless.spent() > step_limit(options)) budget.spend(budget.left());
  record(requests, division.groups, offsets, result);
  result.greedy_bytes = result.arena_bytes;

  std::optional<Bytes> capacity;
  if (options.capacity) capacity = std::min(*options.capacity, max_total_bytes);
  const std::uint64_t bound =
      improve(division.groups, offsets, static_cast<Bytes>(result.lower_bound), capacity, budget);
  record(requests, division.groups, offsets, result);
  result.optimal = result.arena_bytes <= bound;
  result.steps = budget.spent();

  if (auto checked = check(requests, result.offsets, result.arena_bytes); !checked) {
    return fail(Code::system, "the planner made a faulty plan, which is a bug in tensorheap: ",
                checked.error().message);
  }
  if (result.arena_bytes > options.capacity.value_or(overflowed)) {
    return does_not_fit(result, bound, *options.capacity);
  }
  return result;
}

}  // namespace tensorheap::planner
