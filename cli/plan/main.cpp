// tensorheap-plan, which `tensorheap plan` runs. It is apart so that a board needs no libonnx.
#include <algorithm>
#include <filesystem>

#include "error/fail.hpp"
#include "plan/arguments.hpp"
#include "plan/files.hpp"
#include "plan/planned.hpp"
#include "planner/onnx.hpp"
#include "support/program.hpp"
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

class PlanCommand : public Command {
 public:
  void declare(CLI::App& app) override { arguments_.declare(app); }

  Result<int> run(const Context& /*context*/) override {
    TH_ASSIGN(const std::string file, read_whole_file(arguments_.path));
    planned_ = {.path = arguments_.path, .format = detect_format(arguments_.path, file)};
    TH_TRY(check_options());
    TH_TRY(about_file(read(file)));
    for (const std::string& warning : planned_.warnings) print_diagnostic("warning: " + warning);
    TH_TRY(about_file(plan()));
    if (!arguments_.output.empty()) TH_TRY(write_output(file));
    if (!arguments_.svg.empty()) TH_TRY(replace_file(arguments_.svg, plan_svg(planned_)));
    print(arguments_.json ? plan_json(planned_) : plan_text(planned_));
    return exit_ok;
  }

 private:
  [[nodiscard]] Result<> about_file(const Result<>& result) const {
    if (result) return {};
    return fail(result.error().code, printable(arguments_.path), ": ", result.error().message);
  }

  [[nodiscard]] Result<> check_options() const {
    const auto misuse = [](const auto&... parts) { return fail(Code::invalid_argument, parts...); };
    if (arguments_.in_place && planned_.format == PlanFormat::csv) {
      return misuse("--in-place needs a model: a CSV file has no operators");
    }
    if (!arguments_.svg.empty() && (is_same_file(arguments_.svg, arguments_.path) ||
                                    is_same_file(arguments_.svg, arguments_.output))) {
      return misuse("--svg would overwrite ", quote(arguments_.svg),
                    "; give the drawing a name of its own");
    }
    if (arguments_.output.empty()) return {};
    if (planned_.format == PlanFormat::onnx && !writes_csv()) {
      return misuse("ONNX has no place for a plan; use -o FILE.csv or --json");
    }
    if (!writes_csv() &&
        format_by_name(arguments_.output).value_or(planned_.format) != planned_.format) {
      return misuse("-o writes the input's own format or CSV, so it cannot make ",
                    quote(arguments_.output));
    }
    return {};
  }

  [[nodiscard]] bool writes_csv() const {
    return format_by_name(arguments_.output).value_or(planned_.format) == PlanFormat::csv;
  }

  Result<> read(std::string_view file) {
    if (file.empty()) return fail(Code::bad_file, "the file is empty");
    if (file.size() >= 8 && file.substr(4, 4) == "ORTM") {
      return fail(Code::unsupported,
                  "this is ONNX Runtime's own format, .ort. Plan the .onnx file that it came from");
    }
    if (planned_.format == PlanFormat::csv) {
      TH_ASSIGN(planner::CsvFile csv, planner::read_csv(file));
      planned_.buffers.requests = std::move(csv.requests);
      planned_.warnings = std::move(csv.warnings);
    } else {
      TH_ASSIGN(planned_.model, planned_.format == PlanFormat::tflite
                                    ? planner::read_tflite(file)
                                    : planner::read_onnx(file, arguments_.dimensions));
      planned_.warnings = planned_.model.warnings;
    }
    if (!arguments_.dimensions.empty() && planned_.format != PlanFormat::onnx) {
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
    planner::Options options{.steps = arguments_.steps};
    if (arguments_.capacity != PlanArguments::no_capacity) options.capacity = arguments_.capacity;
    if (arguments_.time_limit != forever) options.time_limit = arguments_.time_limit;
    if (planned_.format == PlanFormat::csv) {
      TH_ASSIGN(planned_.plan, planner::plan(planned_.buffers.requests, options));
      return {};
    }
    if (options.capacity && planned_.model.incomplete) {
      return fail(Code::exhausted, "cannot tell whether it fits in ", *options.capacity,
                  " bytes: the plan is incomplete, since some sizes are known only in a run");
    }
    TH_ASSIGN(auto result,
              planner::plan_model(planned_.model, {.in_place = arguments_.in_place}, options));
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
          concat("Wrote the model to ", quote(arguments_.output), " unchanged: ", reason, '.');
      return replace_file(arguments_.output, file);
    }
    planned_.output_note = concat("Wrote the plan to ", quote(arguments_.output), '.');
    if (writes_csv()) {
      return replace_file(arguments_.output,
                          planner::write_csv(planned_.buffers.requests, planned_.plan));
    }
    TH_ASSIGN(const std::string model,
              planner::write_tflite(file, planned_.buffers, planned_.plan));
    return replace_file(arguments_.output, model);
  }

  PlanArguments arguments_;
  Planned planned_;
};

Result<int> run_plan_program(std::vector<std::string> arguments) {
  if (arguments.size() == 1 && (arguments[0] == "--version" || arguments[0] == "-V")) {
    print("tensorheap-plan " TENSORHEAP_VERSION "\n");
    return exit_ok;
  }
  CommandInfo info = plan_info();
  info.make = [] { return std::make_unique<PlanCommand>(); };
  return run_command(info, {}, std::move(arguments));
}

}  // namespace
}  // namespace tensorheap::cli

int main(int argc, char** argv) {
  using namespace tensorheap::cli;
  try {
    return report_outcome(run_plan_program({argv + 1, argv + argc}));
  } catch (const std::bad_alloc&) {
    print_diagnostic("there is not enough memory to plan this file. See ulimit -v");
    return exit_failed;
  }
}
