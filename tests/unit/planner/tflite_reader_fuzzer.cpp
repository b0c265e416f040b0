#include "fuzzing.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tensorheap::planner;
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  const auto model = read_tflite(file);
  if (!model) return 0;
  const auto result = plan_model(*model, {.in_place = size % 2 == 0}, fuzzing_budget);
  if (!planned(result)) return 0;
  require(result->plan.arena_bytes <= result->plan.greedy_bytes, "the plan is worse than greedy");
  const auto written = write_tflite(file, result->buffers, result->plan);
  // A buffer's offset field may double as part of another table, and then changes it.
  if (const auto again = written.and_then(read_tflite); again && again->embedded_bytes) {
    require(*again->embedded_bytes <= result->plan.arena_bytes, "the written plan differs");
  }
  return 0;
}
