#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "tensorheap/model.hpp"

namespace tensorheap::planner {
namespace {

const Options greedy_only{.steps = 0};

std::vector<Request> with_scratch(std::vector<Request> requests, const Model& model) {
  for (std::int64_t time = 0; time < std::ssize(model.operators); ++time) {
    for (const std::uint64_t size : model.operators[static_cast<std::size_t>(time)].scratch_bytes) {
      requests.push_back({concat("the scratch of operator ", time), time, time + 1,
                          round_up(size, default_alignment), default_alignment});
    }
  }
  return requests;
}

/// What TFLite Micro does with an offline plan: it fits the scratch buffers around it, greedily.
Result<std::uint64_t> size_with_scratch(std::vector<Request> all,
                                        std::span<const std::uint64_t> offsets) {
  for (std::size_t index = 0; index < offsets.size(); ++index) all[index].offset = offsets[index];
  TH_ASSIGN(const Plan fitted, plan(all, greedy_only));
  return fitted.arena_bytes;
}

/// Among plans of one size, some leave room for the scratch buffers and some do not. This plans
/// both together, and takes that layout if the tensors need no more in it, either way up.
Result<> make_room_for_scratch(const Model& model, ModelPlan& best) {
  const auto& requests = best.buffers.requests;
  const auto all = with_scratch(requests, model);
  best.planned_with_scratch = best.plan.arena_bytes;
  if (all.size() == requests.size()) return {};
  TH_ASSIGN(best.planned_with_scratch, size_with_scratch(all, best.plan.offsets));
  if (best.planned_with_scratch == best.plan.arena_bytes) return {};

  TH_ASSIGN(Plan joint, plan(all, {.steps = default_steps / 100}));
  joint.offsets.resize(requests.size());
  for (int way_up = 0; way_up < 2; ++way_up) {
    if (check(requests, joint.offsets, best.plan.arena_bytes)) {
      TH_ASSIGN(const std::uint64_t needed, size_with_scratch(all, joint.offsets));
      if (needed < best.planned_with_scratch) {
        best.planned_with_scratch = needed;
        best.plan.offsets = joint.offsets;
      }
    }
    for (std::size_t index = 0; index < requests.size(); ++index) {
      joint.offsets[index] = joint.arena_bytes - joint.offsets[index] - requests[index].size;
    }
  }
  best.plan.arena_bytes = 0;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    best.plan.arena_bytes =
        std::max(best.plan.arena_bytes, best.plan.offsets[index] + requests[index].size);
  }
  best.plan.optimal |= best.plan.arena_bytes == best.plan.lower_bound;
  return {};
}

Result<ModelPlan> plan_activations(const Model& model, const RequestOptions& requests,
                                   const Options& options) {
  const auto attempt = [&](bool in_place, const Options& budget) -> Result<ModelPlan> {
    ModelRequests buffers = requests_of(model, {requests.alignment, in_place});
    TH_ASSIGN(Plan placed, plan(buffers.requests, budget));
    return ModelPlan{std::move(buffers), std::move(placed)};
  };
  if (!requests.in_place) return attempt(false, options);

  // Shared buffers live longer, so they can pack worse than greedy does without them.
  TH_ASSIGN(ModelPlan greedy, attempt(false, greedy_only));
  auto shared = attempt(true, options);
  if (!shared && greedy.plan.arena_bytes > options.capacity.value_or(0)) return shared;
  if (!shared || shared->plan.arena_bytes >= greedy.plan.arena_bytes)
    return attempt(false, options);
  shared->plan.greedy_bytes = greedy.plan.greedy_bytes;
  return shared;
}

}  // namespace

Result<ModelPlan> plan_model(const Model& model, const RequestOptions& requests,
                             const Options& options) {
  TH_ASSIGN(ModelPlan result, plan_activations(model, requests, options));
  TH_TRY(make_room_for_scratch(model, result));
  if (model.incomplete) result.plan.optimal = false;
  result.greedy_with_scratch = result.plan.greedy_bytes;
  if (std::ranges::any_of(model.operators,
                          [](const auto& op) { return !op.scratch_bytes.empty(); })) {
    const auto all = with_scratch(requests_of(model, {requests.alignment}).requests, model);
    TH_ASSIGN(result.greedy_with_scratch, size_with_scratch(all, {}));
  }
  return result;
}

}  // namespace tensorheap::planner
