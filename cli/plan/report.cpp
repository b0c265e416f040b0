#include <algorithm>

#include "layout/checked.hpp"
#include "plan/planned.hpp"
#include "support/format.hpp"
#include "support/json.hpp"
#include "support/table.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

std::string exact_size(std::uint64_t bytes) {
  return concat(bytes, " bytes", bytes < 1024 ? "" : concat(" (", human_size(bytes), ')'));
}

std::string percent_above(std::uint64_t value, std::uint64_t base) {
  const double percent = 100 * static_cast<double>(value - base) / static_cast<double>(base);
  return percent < 0.05 ? "under 0.1%" : decimal(percent) + '%';
}

std::string verdict_on(const Planned& planned) {
  const planner::Plan& plan = planned.plan;
  if (planned.model.incomplete) return "incomplete: a run needs more, as the warnings say";
  if (plan.arena_bytes == plan.lower_bound) return "optimal";
  if (plan.optimal) return "optimal: the search has ruled out anything smaller";
  return concat("not proved optimal; ", percent_above(plan.arena_bytes, plan.lower_bound),
                " above the bound");
}

std::uint64_t variable_bytes(const planner::Model& model) {
  std::uint64_t total = 0;
  for (const planner::ModelTensor& tensor : model.tensors) {
    if (tensor.kind != planner::TensorKind::variable) continue;
    total = saturating_add(total, round_up(byte_size(tensor.layout), planner::default_alignment));
  }
  return total;
}

std::string peak_text(const Planned& planned) {
  constexpr std::size_t most_listed = 12;
  const auto live = planned.peak_buffers();
  if (live.empty()) return {};
  std::string when = concat("time ", planned.plan.peak_time);
  if (const auto* op = planned.peak_operator()) {
    when = concat("operator ", op->index, " (", printable(op->type), ')',
                  op->subgraph == 0 ? "" : concat(" of subgraph ", op->subgraph));
  }
  std::vector<std::string> headings{"ID", ">SIZE", ">OFFSET", "LIVE"};
  if (planned.format != PlanFormat::csv) headings.emplace_back("TENSOR");
  Table table(headings);
  for (const std::size_t index : std::span(live).first(std::min(live.size(), most_listed))) {
    const planner::Request& request = planned.buffers.requests[index];
    std::vector<std::string> cells{request.id, concat(request.size),
                                   concat(planned.plan.offsets[index]),
                                   concat('[', request.lower, ',', request.upper, ')')};
    if (planned.format != PlanFormat::csv) cells.push_back(planned.contents(index));
    table.add(cells);
  }
  return concat(
      "\nThe peak is at ", when, ", with ", counted(live.size(), "buffer"), " live:\n",
      table.text(),
      live.size() > most_listed ? concat("and ", live.size() - most_listed, " more\n") : "");
}

void write_model_tensor(Json& json, const planner::ModelTensor* tensor) {
  json.begin_object().field("id", tensor->id).field("name", tensor->name);
  json.field("lower", tensor->lower).field("upper", tensor->upper);
  json.field("bytes", byte_size(tensor->layout));
  if (const auto* layout = std::get_if<Tensor>(&tensor->layout)) {
    json.field("dtype", to_string(layout->dtype)).list("shape", layout->shape);
    if (const auto& [scales, zero_points, axis] = layout->quantization; !scales.empty()) {
      json.key("quantization").begin_object().list("scales", scales);
      json.list("zero_points", zero_points).field("axis", axis).end_object();
    }
  }
  json.end_object();
}

void write_planned_buffer(Json& json, const Planned& planned, std::size_t index) {
  const planner::Request& request = planned.buffers.requests[index];
  json.begin_object().field("id", request.id);
  json.field("lower", request.lower).field("upper", request.upper).field("size", request.size);
  json.field("offset", planned.plan.offsets[index]).field("alignment", request.alignment);
  if (!request.gaps.empty()) {
    json.list("gaps", request.gaps, [](Json& out, const planner::Gap& gap) {
      out.begin_object().field("lower", gap.lower).field("upper", gap.upper);
      out.field("window_begin", gap.window_begin).field("window_end", gap.window_end).end_object();
    });
  }
  if (planned.format != PlanFormat::csv) {
    json.list("tensors", planned.tensors[index], write_model_tensor);
  }
  json.end_object();
}

void write_peak(Json& json, const Planned& planned) {
  json.key("peak").begin_object().field("time", planned.plan.peak_time);
  if (const auto* op = planned.peak_operator()) {
    json.key("operator").begin_object().field("type", op->type);
    json.field("subgraph", op->subgraph).field("index", op->index).end_object();
  }
  json.list("buffers", planned.peak_buffers(),
            [&](Json& out, std::size_t index) { out.value(planned.buffers.requests[index].id); });
  json.end_object();
}

}  // namespace

const planner::Operator* Planned::peak_operator() const {
  return model.operators.empty() ? nullptr : &model.operators[plan.peak_time];
}

std::vector<std::size_t> Planned::peak_buffers() const {
  const auto covers_peak = [&](const auto& period) {
    return period.lower <= plan.peak_time && plan.peak_time < period.upper;
  };
  std::vector<std::size_t> live;
  for (std::size_t index = 0; index < buffers.requests.size(); ++index) {
    const planner::Request& request = buffers.requests[index];
    const auto gap = std::ranges::find_if(request.gaps, covers_peak);
    if (gap != request.gaps.end() && gap->window_begin == gap->window_end) continue;
    if (covers_peak(request)) live.push_back(index);
  }
  std::ranges::sort(live, {}, [&](std::size_t index) {
    return std::pair(overflowed - buffers.requests[index].size, index);
  });
  return live;
}

std::string Planned::contents(std::size_t buffer) const {
  if (tensors.empty()) return {};
  std::string text = to_string(tensors[buffer].front()->layout);
  for (const planner::ModelTensor* tensor : tensors[buffer]) {
    if (tensor != tensors[buffer].front()) {
      text += concat(", then ", tensor->id);
    } else if (!tensor->name.empty() && tensor->name != tensor->id) {
      text += concat(' ', tensor->name);
    }
  }
  return text;
}

std::string plan_text(const Planned& planned) {
  const planner::Plan& plan = planned.plan;
  std::string text =
      concat(printable(planned.path), ": ", counted(plan.offsets.size(), "buffer"), '\n');
  text += concat("arena        ", exact_size(plan.arena_bytes), ", ", verdict_on(planned), '\n');
  text += concat("lower bound  ", exact_size(plan.lower_bound), '\n');
  text += concat("greedy       ", exact_size(plan.greedy_bytes), ", as TFLite Micro plans",
                 plan.greedy_bytes > plan.arena_bytes
                     ? concat(": ", percent_above(plan.greedy_bytes, plan.arena_bytes), " more")
                     : "",
                 '\n');
  if (planned.planned_with_scratch > plan.arena_bytes) {
    text += concat("with scratch ", exact_size(planned.planned_with_scratch), " against greedy's ",
                   planned.greedy_with_scratch, ", for TFLite Micro's reference kernels\n");
  }
  if (planned.model.embedded_bytes) {
    text += concat("embedded     ", exact_size(*planned.model.embedded_bytes),
                   ", the plan that the model carries\n");
  }
  if (const std::uint64_t bytes = variable_bytes(planned.model); bytes > 0) {
    text += concat("variables    ", exact_size(bytes), ", outside the plan\n");
  }
  if (const std::uint64_t bytes = planned.model.folded_bytes; bytes > 0) {
    text +=
        concat("folded       ", exact_size(bytes), ", computed from constants, outside the plan\n");
  }
  if (planned.format != PlanFormat::csv) {
    text += "The arena size covers activations only: a runtime adds scratch and persistent data.\n";
  }
  text += peak_text(planned);
  if (!planned.output_note.empty()) text += concat('\n', planned.output_note, '\n');
  return text;
}

std::string plan_json(const Planned& planned) {
  const planner::Plan& plan = planned.plan;
  Json json;
  json.begin_object().field("arena_bytes", plan.arena_bytes).field("lower_bound", plan.lower_bound);
  json.field("optimal", plan.optimal).field("greedy_bytes", plan.greedy_bytes);
  json.field("incomplete", planned.model.incomplete).field("steps", plan.steps);
  if (planned.format == PlanFormat::onnx) json.field("folded_bytes", planned.model.folded_bytes);
  if (planned.format != PlanFormat::csv)
    json.field("variable_bytes", variable_bytes(planned.model));
  if (planned.format == PlanFormat::tflite) {
    json.key("with_scratch").begin_object().field("arena_bytes", planned.planned_with_scratch);
    json.field("greedy_bytes", planned.greedy_with_scratch).end_object();
  }
  if (planned.model.embedded_bytes) json.field("embedded_bytes", *planned.model.embedded_bytes);
  if (!planned.output_note.empty()) {
    json.key("output").begin_object().field("plan_written", planned.plan_written);
    json.field("note", planned.output_note).end_object();
  }
  json.list("warnings", planned.warnings);
  write_peak(json, planned);
  json.key("buffers").begin_array();
  for (std::size_t index = 0; index < plan.offsets.size(); ++index) {
    write_planned_buffer(json, planned, index);
  }
  return json.end_array().end_object().text();
}

}  // namespace tensorheap::cli
