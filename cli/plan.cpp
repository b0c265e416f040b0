#include <algorithm>
#include <charconv>
#include <filesystem>

#include "error/fail.hpp"
#include "plan/files.hpp"
#include "plan/planned.hpp"
#include "planner/onnx.hpp"
#include "support/command.hpp"
#include "support/format.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

std::optional<PlanFormat> format_by_name(const std::string& path) {
  const std::string extension = to_lower(std::filesystem::path(path).extension().string());
  if (extension == ".tflite") return PlanFormat::tflite;
  if (extension == ".onnx") return PlanFormat::onnx;
  if (extension == ".csv") return PlanFormat::csv;
  return std::nullopt;
}

/// The format goes by the contents. If they fit none, the file's name chooses which reader reports
/// the error.
PlanFormat detect_format(const std::string& path, std::string_view file) {
  constexpr char ir_version_tag = '\x08';
  if (planner::is_tflite(file)) return PlanFormat::tflite;
  if (file.starts_with(ir_version_tag)) return PlanFormat::onnx;
  return format_by_name(path).value_or(PlanFormat::csv);
}

bool is_same_file(const std::string& one, const std::string& other) {
  std::error_code missing;
  return one == other || std::filesystem::equivalent(one, other, missing);
}

Result<> add_dimensions(const std::string& text, planner::Dimensions& dimensions) {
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

class PlanCommand : public Command {
 public:
  void declare(Options& options) override {
    options.add("FILE", path_, "A .tflite or .onnx model, or a CSV file of buffers; - for stdin")
        .value("FILE")
        .required();
    options.add("-o,--output", output_, "Write the .tflite or CSV file with the plan in it")
        .value("FILE");
    options.add("--svg", svg_, "Draw the plan: time against offset").value("FILE");
    options.add("--in-place", in_place_,
                "Let reshapes and elementwise operators reuse the memory of a dying input");
    options.add({.names = "--dim",
                 .help = "The length of a dynamic dimension of an ONNX model",
                 .value_name = "NAME=N",
                 .repeats = true,
                 .set = [this](const auto& text) { return add_dimensions(text, dimensions_); }});
    options.add_size("--capacity", capacity_,
                     "Stop at the first plan that fits; fail if none does");
    options.add("--steps", steps_, "The budget of the search; 0 for the greedy plan");
    options.add("--time-limit", time_limit_, "Search for this long, in place of the step budget")
        .value("SECONDS");
    options.add_json(json_);
  }

  Result<int> run(const Context& /*context*/) override {
    TH_ASSIGN(const std::string file, read_whole_file(path_));
    planned_ = {.path = path_, .format = detect_format(path_, file)};
    TH_TRY(check_options());
    TH_TRY(about_file(read(file)));
    for (const std::string& warning : planned_.warnings) print_diagnostic("warning: " + warning);
    TH_TRY(about_file(plan()));
    if (!output_.empty()) TH_TRY(write_output(file));
    if (!svg_.empty()) TH_TRY(replace_file(svg_, plan_svg(planned_)));
    print(json_ ? plan_json(planned_) : plan_text(planned_));
    return exit_ok;
  }

 private:
  static constexpr std::uint64_t no_capacity = UINT64_MAX;

  [[nodiscard]] Result<> about_file(const Result<>& result) const {
    if (result) return {};
    return fail(result.error().code, printable(path_), ": ", result.error().message);
  }

  [[nodiscard]] Result<> check_options() const {
    const auto misuse = [](const auto&... parts) { return fail(Code::invalid_argument, parts...); };
    if (in_place_ && planned_.format == PlanFormat::csv) {
      return misuse("--in-place needs a model: a CSV file has no operators");
    }
    if (!svg_.empty() && (is_same_file(svg_, path_) || is_same_file(svg_, output_))) {
      return misuse("--svg would overwrite ", quote(svg_), "; give the drawing a name of its own");
    }
    if (output_.empty()) return {};
    if (planned_.format == PlanFormat::onnx && !writes_csv()) {
      return misuse("ONNX has no place for a plan; use -o FILE.csv or --json");
    }
    if (!writes_csv() && format_by_name(output_).value_or(planned_.format) != planned_.format) {
      return misuse("-o writes the input's own format or CSV, so it cannot make ", quote(output_));
    }
    return {};
  }

  [[nodiscard]] bool writes_csv() const {
    return format_by_name(output_).value_or(planned_.format) == PlanFormat::csv;
  }

  Result<> read(std::string_view file) {
    if (file.empty()) return fail(Code::bad_file, "the file is empty");
    if (planned_.format == PlanFormat::csv) {
      TH_ASSIGN(planner::CsvFile csv, planner::read_csv(file));
      planned_.buffers.requests = std::move(csv.requests);
      planned_.warnings = std::move(csv.warnings);
    } else {
      TH_ASSIGN(planned_.model, planned_.format == PlanFormat::tflite
                                    ? planner::read_tflite(file)
                                    : planner::read_onnx(file, dimensions_));
      planned_.warnings = planned_.model.warnings;
    }
    if (!dimensions_.empty() && planned_.format != PlanFormat::onnx) {
      planned_.warnings.emplace_back("--dim is ignored: only ONNX models have named dimensions");
    }
    if (planned_.model.embedded_is_binding) {
      planned_.warnings.emplace_back(
          "the model already has an offline plan that overlaps tensors on purpose, or that an NPU "
          "relies on. It is left alone, and ours is only for comparison");
    }
    return {};
  }

  Result<> plan() {
    planner::Options options{.steps = steps_};
    if (capacity_ != no_capacity) options.capacity = capacity_;
    if (time_limit_ != forever) options.time_limit = time_limit_;
    if (planned_.format == PlanFormat::csv) {
      TH_ASSIGN(planned_.plan, planner::plan(planned_.buffers.requests, options));
      return {};
    }
    TH_ASSIGN(auto result, planner::plan_model(planned_.model, {.in_place = in_place_}, options));
    planned_.buffers = std::move(result.buffers);
    planned_.plan = std::move(result.plan);
    planned_.planned_with_scratch = result.planned_with_scratch;
    planned_.greedy_with_scratch = result.greedy_with_scratch;
    planned_.tensors.resize(planned_.plan.offsets.size());
    for (std::size_t index = 0; index < planned_.model.tensors.size(); ++index) {
      if (const auto buffer = planned_.buffers.request_of[index]) {
        planned_.tensors[*buffer].push_back(&planned_.model.tensors[index]);
      }
    }
    for (auto& tensors : planned_.tensors) {
      std::ranges::sort(tensors, {}, &planner::ModelTensor::lower);
    }
    return {};
  }

  /// Why the model is better left as it is. Empty if it is not.
  [[nodiscard]] std::string reason_to_keep() const {
    const planner::Model& model = planned_.model;
    if (model.embedded_is_binding) return "the model's own offline plan must stay";
    if (!model.embedded_bytes) {
      if (planned_.planned_with_scratch < planned_.greedy_with_scratch) return {};
      return concat("the plan gains nothing over TFLite Micro's greedy planner",
                    planned_.plan.arena_bytes < planned_.plan.greedy_bytes
                        ? ", once the kernels' scratch buffers are counted"
                        : "");
    }
    if (planned_.plan.arena_bytes < *model.embedded_bytes) return {};
    // A plan that leaves tensors to the run time needs more than its own size.
    const bool is_whole = std::ranges::all_of(model.tensors, [](const auto& tensor) {
      return tensor.embedded_offset || tensor.kind != planner::TensorKind::activation;
    });
    return is_whole ? "the plan gains nothing over the one that the model has" : "";
  }

  Result<> write_output(const std::string& file) {
    const std::string reason = writes_csv() ? "" : reason_to_keep();
    planned_.plan_written = reason.empty();
    if (!reason.empty()) {
      planned_.output_note =
          concat("Wrote the model to ", quote(output_), " unchanged: ", reason, '.');
      return replace_file(output_, file);
    }
    planned_.output_note = concat("Wrote the plan to ", quote(output_), '.');
    if (writes_csv()) {
      return replace_file(output_, planner::write_csv(planned_.buffers.requests, planned_.plan));
    }
    TH_ASSIGN(const std::string model,
              planner::write_tflite(file, planned_.buffers, planned_.plan));
    return replace_file(output_, model);
  }

  std::string path_;
  std::string output_;
  std::string svg_;
  planner::Dimensions dimensions_;
  std::uint64_t capacity_ = no_capacity;
  std::optional<std::uint64_t> steps_;
  Timeout time_limit_ = forever;
  bool in_place_ = false;
  bool json_ = false;
  Planned planned_;
};

const Registration<PlanCommand> plan_command({
    .name = "plan",
    .summary = "Pack a model's tensors into the smallest arena",
    .description =
        "Gives each tensor an offset, so that tensors that are live together never overlap, and "
        "says whether the plan is proved optimal. It needs no daemon. The size covers activations "
        "only: a runtime adds scratch buffers and persistent data.\n"
        "The search has a budget of steps, so the same file always gets the same plan. Only "
        "--time-limit waives that.\n"
        "A CSV file has the columns id, lower, upper and size, and optionally alignment, offset "
        "and "
        "gaps. A buffer is live from lower up to, but not including, upper.",
    .examples = {{"tensorheap plan model.tflite --in-place -o planned.tflite",
                  "Store the plan in the model, for TFLite Micro."},
                 {"tensorheap plan model.onnx --dim batch=1 --svg plan.svg",
                  "See which tensors make the peak."},
                 {"tensorheap plan buffers.csv --capacity 1M --json", "Fit buffers into 1 MiB."}},
});

}  // namespace
}  // namespace tensorheap::cli
