#include "control_flow.hpp"

#include <algorithm>
#include <deque>

#include "error/fail.hpp"
#include "inference.hpp"

namespace tensorheap::planner {
namespace {

using Values = std::vector<Value>;

/// The same tensor at another time: its contents are not known.
Value varying(const Value* value) {
  return value != nullptr ? Value{value->type, value->shape} : Value{};
}

Result<const onnx::GraphProto*> subgraph(const onnx::NodeProto& node, std::string_view name) {
  const auto* found = attribute(node, name);
  if (found != nullptr && found->has_g()) return &found->g();
  return fail(Code::bad_file, describe(node), " has no ", name);
}

std::optional<std::int64_t> scalar(const Arguments& arguments, std::size_t index) {
  const Value* value = index < arguments.size() ? arguments[index] : nullptr;
  if (value == nullptr || !value->numbers || value->numbers->size() != 1) return std::nullopt;
  return to_integer(value->numbers->front());
}

Result<Values> follow_if(const onnx::NodeProto& node, const Arguments& arguments,
                         const ReadSubgraph& read) {
  TH_ASSIGN(const auto* then_branch, subgraph(node, "then_branch"));
  TH_ASSIGN(const auto* else_branch, subgraph(node, "else_branch"));
  // Exporters branch on shapes, and the branch that is not taken may not even be valid.
  if (const auto condition = scalar(arguments, 0)) {
    return read(*condition != 0 ? *then_branch : *else_branch, {});
  }
  TH_ASSIGN(Values outputs, read(*then_branch, {}));
  TH_ASSIGN(const Values others, read(*else_branch, {}));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    outputs[index] = varying(&outputs[index]);
    if (index >= others.size() || others[index].shape != outputs[index].shape) {
      outputs[index].shape.reset();
    }
  }
  return outputs;
}

/// State that changes its shape from one turn to the next has no size that can be planned.
Value carried(const Value& before, const Value& after, bool& varies) {
  varies = varies || (before.shape && before.shape != after.shape);
  return {after.type, before.shape == after.shape ? after.shape : std::nullopt};
}

/// One slice from each turn, along a new axis.
Value stacked(const Value& slice, std::optional<std::int64_t> turns, std::int64_t axis) {
  if (!slice.shape || !turns || *turns < 0) return {slice.type};
  Shape shape = *slice.shape;
  if (axis < 0) axis += std::ssize(shape) + 1;
  if (axis < 0 || axis > std::ssize(shape)) return {slice.type};
  shape.insert(shape.begin() + axis, *turns);
  return {slice.type, shape};
}

// In: the trip count, a condition, the state. The body's out: a condition, the state, slices.
Result<Values> follow_loop(const onnx::NodeProto& node, const Arguments& arguments,
                           const ReadSubgraph& read, bool& varies) {
  TH_ASSIGN(const auto* body, subgraph(node, "body"));
  Values inputs{{onnx::TensorProto::INT64, Shape{}}, {onnx::TensorProto::BOOL, Shape{}}};
  for (std::size_t index = 2; index < arguments.size(); ++index) {
    inputs.push_back(varying(arguments[index]));
  }
  TH_ASSIGN(const Values results, read(*body, inputs));
  Values outputs;
  for (std::size_t index = 1; index < results.size(); ++index) {
    outputs.push_back(index + 1 < inputs.size() ? carried(inputs[index + 1], results[index], varies)
                                                : stacked(results[index], scalar(arguments, 0), 0));
  }
  return outputs;
}

// In: the state, then the tensors to slice. Out: the state, then slices.
Result<Values> follow_scan(const onnx::NodeProto& node, const Arguments& arguments,
                           const ReadSubgraph& read, bool& varies) {
  TH_ASSIGN(const auto* body, subgraph(node, "body"));
  const std::int64_t states =
      std::ssize(arguments) -
      std::clamp<std::int64_t>(integer_attribute(node, "num_scan_inputs", 0), 0,
                               std::ssize(arguments));
  const auto axis_of = [&](std::string_view name, std::int64_t index) -> std::int64_t {
    const auto* axes = attribute(node, name);
    return axes != nullptr && index < axes->ints_size() ? axes->ints(static_cast<int>(index)) : 0;
  };
  Values inputs;
  std::optional<std::int64_t> turns;
  for (std::int64_t index = 0; index < std::ssize(arguments); ++index) {
    auto& shape = inputs.emplace_back(varying(arguments[index])).shape;
    if (index < states || !shape) continue;
    std::int64_t axis = axis_of("scan_input_axes", index - states);
    if (axis < 0) axis += std::ssize(*shape);
    if (axis < 0 || axis >= std::ssize(*shape)) {
      return fail(Code::bad_file, describe(node), " scans an axis that its input does not have");
    }
    turns = (*shape)[axis];
    shape->erase(shape->begin() + axis);
  }
  TH_ASSIGN(Values outputs, read(*body, inputs));
  for (std::int64_t index = 0; index < std::ssize(outputs); ++index) {
    outputs[index] = index < states ? carried(inputs[index], outputs[index], varies)
                                    : stacked(outputs[index], turns,
                                              axis_of("scan_output_axes", index - states));
  }
  return outputs;
}

// In opset 8 the lengths of the sequences come first, and everything has a batch axis.
Result<Values> follow_batched_scan(const onnx::NodeProto& node, const Arguments& arguments,
                                   const ReadSubgraph& read, bool& varies) {
  std::deque<Value> items;
  Arguments of_item;
  std::optional<std::int64_t> batch;
  for (std::size_t index = 1; index < arguments.size(); ++index) {
    Value& item = items.emplace_back(varying(arguments[index]));
    of_item.push_back(&item);
    if (!item.shape) continue;
    if (item.shape->empty()) return fail(Code::bad_file, describe(node), " lacks a batch axis");
    batch = item.shape->front();
    item.shape->erase(item.shape->begin());
  }
  TH_ASSIGN(Values outputs, follow_scan(node, of_item, read, varies));
  for (Value& output : outputs) output = stacked(output, batch, 0);
  return outputs;
}

}  // namespace

bool has_subgraphs(const onnx::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), [](const auto& entry) { return entry.has_g(); });
}

Result<Followed> follow_subgraphs(const onnx::NodeProto& node, const Arguments& arguments,
                                  int opset, const ReadSubgraph& read) {
  const std::string type = is_standard(node) ? node.op_type() : "";
  Followed followed;
  if (type == "If") {
    TH_ASSIGN(followed.outputs, follow_if(node, arguments, read));
  } else if (type == "Loop" || type == "Scan") {
    const auto follow = type == "Loop" ? follow_loop
                        : opset < 9    ? follow_batched_scan
                                       : follow_scan;
    TH_ASSIGN(followed.outputs, follow(node, arguments, read, followed.state_varies));
  } else {
    for (const auto& entry : node.attribute()) {
      if (entry.has_g()) TH_TRY(read(entry.g(), {}));
    }
  }
  return followed;
}

}  // namespace tensorheap::planner
