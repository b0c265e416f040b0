#include "plan/arguments.hpp"

#include <charconv>

#include "error/fail.hpp"
#include "support/format.hpp"
#include "support/options.hpp"

namespace tensorheap::cli {
namespace {

Result<> add_dimensions(const std::string& text, std::map<std::string, std::int64_t>& dimensions) {
  for (const std::string& entry : split(text, ',')) {
    const std::size_t equals = entry.rfind('=');
    const char* const end = entry.data() + entry.size();
    std::int64_t length = 0;
    if (equals == 0 || equals == std::string::npos ||
        std::from_chars(entry.data() + equals + 1, end, length).ptr != end || length < 1) {
      return fail(Code::invalid_argument, quote(entry),
                  " is not NAME=N with a length of 1 or more, as in batch=1");
    }
    dimensions[entry.substr(0, equals)] = length;
  }
  return {};
}

}  // namespace

void PlanArguments::declare(CLI::App& app) {
  app.add_option("FILE", path, "A .tflite or .onnx model, or a CSV file of buffers; - for stdin")
      ->type_name("FILE")
      ->required();
  app.add_option("-o,--output", output, "Write the .tflite or CSV file with the plan in it")
      ->type_name("FILE");
  app.add_option("--svg", svg, "Draw the plan: time against offset")->type_name("FILE");
  app.add_flag("--in-place", in_place,
               "Let reshapes and elementwise operators reuse the memory of a dying input");
  add_parsed(
      app, "--dim", "NAME=N", [this](const auto& text) { return add_dimensions(text, dimensions); },
      "The length of a dynamic dimension of an ONNX model; may be repeated");
  add_size(app, "--capacity", capacity, "Stop at the first plan that fits; fail if none does");
  add_number(app, "--steps", steps, "The budget of the search; 0 for the greedy plan");
  add_time(app, "--time-limit", time_limit, "Search for this long, in place of the step budget")
      ->type_name("SECONDS");
  add_json(app, json);
}

CommandInfo plan_info() {
  return {
      .name = "plan",
      .summary = "Pack a model's tensors into the smallest arena",
      .description =
          "Gives each tensor an offset, so that tensors that are live together never overlap, and "
          "says whether the plan is proved optimal. It needs no daemon. The size covers "
          "activations "
          "only: a runtime adds scratch buffers and persistent data.\n"
          "The search has a budget of steps, so the same file always gets the same plan. Only "
          "--time-limit waives that.\n"
          "A CSV file has the columns id, lower, upper and size, and optionally alignment, "
          "offset and gaps. A buffer is live from lower up to, but not including, upper.\n"
          "The work is done by tensorheap-plan, a program and a package of its own, which takes "
          "the same arguments.",
      .examples = {{"tensorheap plan model.tflite --in-place -o planned.tflite",
                    "Store the plan in the model, for TFLite Micro."},
                   {"tensorheap plan model.onnx --dim batch=1 --svg plan.svg",
                    "See which tensors make the peak."},
                   {"tensorheap plan buffers.csv --capacity 1M --json", "Fit buffers into 1 MiB."}},
  };
}

}  // namespace tensorheap::cli
