#include "inference.hpp"

#include <algorithm>
#include <deque>

#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include "error/fail.hpp"

namespace tensorheap::planner {
namespace {

/// Operators of later opsets whose output is like their first input.
constexpr std::string_view later_shape_preserving_ops =
    "Gelu Mish Swish GroupNormalization RMSNormalization RotaryEmbedding BitwiseNot";

/// Rewrites a node of a later opset as the one with the same shapes that libonnx knows.
void downgrade_node(onnx::NodeProto& node, const Arguments& arguments) {
  auto& attributes = *node.mutable_attribute();
  const auto has_no_effect = [](const onnx::AttributeProto& entry) {
    return is_among(entry.name(), "saturate antialias num_outputs") ||
           (is_among(entry.name(), "noop_with_empty_axes block_size output_dtype") &&
            entry.i() == 0) ||
           (entry.name() == "keep_aspect_ratio_policy" && entry.s() == "stretch");
  };
  attributes.erase(std::remove_if(attributes.begin(), attributes.end(), has_no_effect),
                   attributes.end());

  if (node.op_type().starts_with("Reduce") && node.op_type() != "ReduceSum" &&
      arguments.size() == 2 && arguments[1] != nullptr && arguments[1]->numbers) {
    auto& axes = *node.add_attribute();
    axes.set_name("axes");
    axes.set_type(onnx::AttributeProto::INTS);
    for (const double axis : *arguments[1]->numbers) axes.add_ints(to_integer(axis));
    node.mutable_input()->RemoveLast();
  }
}

/// The output of a Pad that names its axes, as it may from opset 18.
Result<std::vector<Value>> pad_on_axes(const Arguments& arguments) {
  if (arguments[0] == nullptr || arguments[1] == nullptr || !arguments[1]->numbers ||
      !arguments[3]->numbers) {
    return fail(Code::unsupported, "its shape depends on the data");
  }
  const Numbers& pads = *arguments[1]->numbers;
  const Numbers& axes = *arguments[3]->numbers;
  if (pads.size() != 2 * axes.size())
    return fail(Code::bad_file, "it needs two pads for each axis");
  Shape shape = *arguments[0]->shape;
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t axis = to_integer(axes[index]) + (axes[index] < 0 ? std::ssize(shape) : 0);
    if (axis < 0 || axis >= std::ssize(shape))
      return fail(Code::bad_file, "an axis is out of range");
    std::int64_t& length = shape[axis];
    length = to_integer(static_cast<double>(length) + pads[index] + pads[index + axes.size()]);
    if (length < 0) return fail(Code::bad_file, "it crops more than there is");
  }
  return std::vector{Value{.type = arguments[0]->type, .shape = std::move(shape)}};
}

/// Later versions of libonnx also take options, which the context keeps a reference to.
template <typename Context = onnx::shape_inference::InferenceContextImpl>
Context make_context(onnx::NodeProto& node, const auto& types, const auto& constants) {
  static const onnx::ShapeInferenceOptions options;
  if constexpr (requires { Context(node, types, constants, {}, options); }) {
    return Context(node, types, constants, {}, options);
  } else {
    return Context(node, types, constants, {});
  }
}

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

}  // namespace

std::string describe(const onnx::NodeProto& node) {
  const bool is_named = !node.name().empty() || node.output_size() == 0;
  return concat(is_named ? "node " : "the node that makes ",
                quote(is_named ? node.name() : node.output(0)), " (", printable(node.op_type()),
                ')');
}

Inference::Inference(const onnx::ModelProto& model, CurrentNode& current_node)
    : current_node_(current_node) {
  for (const auto& opset : model.opset_import()) {
    opsets_[domain_of(opset.domain())] =
        static_cast<int>(std::clamp<std::int64_t>(opset.version(), 0, 1000));
  }
  for (const auto& function : model.functions()) {
    functions_[function.domain() + ':' + function.name()] = &function;
  }
  const auto& known = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  has_unknown_opset_ = opsets_[""] > known.at("").second;
}

Result<std::vector<Value>> Inference::outputs_of(const onnx::NodeProto& node,
                                                 const Arguments& arguments) const {
  current_node_[describe(node).copy(current_node_.data(), current_node_.size() - 1)] = '\0';
  Result<std::vector<Value>> outputs;
  try {
    outputs = infer(node, arguments);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view reason = error.what();
    outputs = fail(Code::bad_file, printable(reason.substr(0, reason.find('\n'))));
  }
  current_node_[0] = '\0';
  return outputs;
}

Result<std::vector<Value>> Inference::infer(onnx::NodeProto node,
                                            const Arguments& arguments) const {
  std::deque<onnx::TypeProto> types;
  std::deque<onnx::TensorProto> constants;
  std::unordered_map<std::string, onnx::TypeProto*> type_by_name;
  std::unordered_map<std::string, const onnx::TensorProto*> constant_by_name;
  for (int index = 0; index < node.input_size(); ++index) {
    const Value* value = arguments[index];
    if (value == nullptr) continue;
    if (!value->shape) return fail(Code::bad_file, "the shape of an input is not known");
    type_by_name[node.input(index)] = &types.emplace_back(type_proto(*value));
    if (value->numbers) {
      constant_by_name[node.input(index)] = &constants.emplace_back(tensor_proto(*value));
    }
  }
  if (is_standard(node) && node.op_type() == "Dropout" && opsets_.at("") < 10 && !types.empty()) {
    // libonnx leaves out the mask, which in these opsets is like the input.
    return std::vector(2, value_of(types.front(), {}));
  }
  if (has_unknown_opset_ && is_standard(node)) {
    if (is_among(node.op_type(), later_shape_preserving_ops) && node.output_size() == 1 &&
        !types.empty()) {
      return std::vector{value_of(types.front(), {})};
    }
    if (node.op_type() == "Pad" && arguments.size() == 4) {
      if (arguments[3] != nullptr) return pad_on_axes(arguments);
      node.mutable_input()->RemoveLast();
    }
    downgrade_node(node, arguments);
  }

  const std::string domain = domain_of(node.domain());
  const auto opset = opsets_.find(domain);
  const onnx::OpSchema* schema =
      opset == opsets_.end()
          ? nullptr
          : onnx::OpSchemaRegistry::Schema(node.op_type(), opset->second, domain);
  const auto* registry = onnx::OpSchemaRegistry::Instance();
  if (schema != nullptr) schema->Verify(node);
  auto context = make_context(node, type_by_name, constant_by_name);
  if (schema != nullptr && schema->has_type_and_shape_inference_function()) {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } else if ((schema != nullptr && schema->HasFunction()) || calls_function(node)) {
    // Later versions of libonnx export no call for one such node, so it gets a graph of its own.
    onnx::GraphProto graph;
    *graph.add_node() = node;
    for (const auto& [name, type] : type_by_name) {
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(name);
      *input.mutable_type() = *type;
    }
    for (const auto& [name, constant] : constant_by_name) {
      (*graph.add_initializer() = *constant).set_name(name);
    }
    constexpr int throw_errors = 1;
    onnx::shape_inference::InferShapes(
        &graph, opsets_, registry, onnx::ShapeInferenceOptions(false, throw_errors), functions_);
    for (const onnx::ValueInfoProto& value : graph.value_info()) {
      const auto output = std::ranges::find(node.output(), value.name());
      if (output == node.output().end()) continue;
      *context.getOutputType(output - node.output().begin()) = value.type();
    }
  } else {
    return fail(Code::unsupported, "libonnx does not know this operator");
  }

  std::vector<Value> outputs;
  outputs.reserve(context.allOutputTypes_.size());
  for (const onnx::TypeProto& type : context.allOutputTypes_) outputs.push_back(value_of(type, {}));
  return outputs;
}

bool Inference::hides_tensors(const onnx::NodeProto& node) const {
  if (!calls_function(node)) return false;
  const onnx::FunctionProto& function = *functions_.at(node.domain() + ':' + node.op_type());
  if (function.node_size() != 1) return true;
  const onnx::NodeProto& only = function.node(0);
  const auto has_graph = [](const onnx::AttributeProto& attribute) { return attribute.has_g(); };
  return only.output_size() != node.output_size() || calls_function(only) ||
         std::ranges::any_of(only.attribute(), has_graph);
}

void Inference::load_operators() { onnx::OpSchemaRegistry::Schema("Add"); }

}  // namespace tensorheap::planner
