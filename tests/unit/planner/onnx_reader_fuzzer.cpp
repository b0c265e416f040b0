#include "fuzzing.hpp"
#include "planner/onnx.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorheap::planner;
  const auto model = read_onnx({reinterpret_cast<const char*>(data), size}, {{"batch", 2}});
  if (!model) return 0;
  const auto result = plan_model(*model, {.in_place = true}, fuzzing_budget);
  if (!planned(result)) return 0;
  require(result->plan.arena_bytes <= result->plan.greedy_bytes, "the plan is worse than greedy");
  return 0;
}
