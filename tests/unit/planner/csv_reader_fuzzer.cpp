#include "fuzzing.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorheap::planner;
  const auto file = read_csv({reinterpret_cast<const char*>(data), size});
  if (!file) return 0;
  const auto result = plan(file->requests, fuzzing_budget);
  if (!planned(result)) return 0;
  require(result->lower_bound <= result->arena_bytes, "the plan is below the bound");
  require(result->arena_bytes <= result->greedy_bytes, "the plan is worse than greedy");

  const auto again = read_csv(write_csv(file->requests, *result));
  require(again && again->requests.size() == file->requests.size(), "rows were lost in writing");
  require(check(again->requests, result->offsets, result->arena_bytes).has_value(),
          "the written plan differs");
  return 0;
}
