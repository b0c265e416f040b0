#include <climits>
#include <deque>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "control_flow.hpp"
#include "error/fail.hpp"
#include "fold.hpp"
#include "inference.hpp"
#include "inputs.hpp"
#include "layout/checked.hpp"
#include "model/graph.hpp"
#include "planner/onnx.hpp"

namespace tensorheap::planner {
namespace {

Reuse reuse_of(const onnx::NodeProto& node) {
  if (!is_standard(node)) return Reuse::none;
  if (is_among(node.op_type(), "Reshape Flatten Squeeze Unsqueeze Identity")) return Reuse::reshape;
  return is_among(
             node.op_type(),
             "Add Sub Mul Div Pow PRelu Abs Neg Exp Log Sqrt Reciprocal Sin Cos Erf Floor Ceil "
             "Round Clip Relu LeakyRelu Elu Selu Gelu Sigmoid HardSigmoid HardSwish Softplus "
             "Tanh BatchNormalization")
             ? Reuse::elementwise
             : Reuse::none;
}

Value constant_of(const onnx::NodeProto& node) {
  using Proto = onnx::TensorProto;
  const auto list = [](int type, const auto& items) {
    return Value{type, Shape{items.size()}, Numbers(items.begin(), items.end())};
  };
  for (const auto& entry : node.attribute()) {
    if (entry.name() == "value") return value_of(entry.t());
    if (entry.name() == "value_ints") return list(Proto::INT64, entry.ints());
    if (entry.name() == "value_floats") return list(Proto::FLOAT, entry.floats());
    if (entry.name() == "value_float") return {Proto::FLOAT, Shape{}, Numbers{entry.f()}};
    if (entry.name() == "value_int") {
      return {Proto::INT64, Shape{}, Numbers{static_cast<double>(entry.i())}};
    }
  }
  return {.stored = &Proto::default_instance()};
}

Value sparse_value(const onnx::SparseTensorProto& sparse) {
  onnx::TensorProto dense;
  *dense.mutable_dims() = sparse.dims();
  return {sparse.values().data_type(), value_of(dense).shape, std::nullopt,
          &onnx::TensorProto::default_instance()};
}

/// Whether its outputs are the same in every run, so that a runtime makes them when it loads.
bool is_foldable(const onnx::NodeProto& node, const Arguments& arguments) {
  return is_standard(node) && !arguments.empty() && !has_subgraphs(node) &&
         !node.op_type().starts_with("Random") &&
         !is_among(node.op_type(), "Bernoulli Multinomial Dropout") &&
         std::ranges::all_of(arguments,
                             [](const Value* one) { return !one || one->is_constant(); });
}

class OnnxReader {
 public:
  OnnxReader(const onnx::ModelProto& file, const Dimensions& dimensions, CurrentNode& current_node)
      : file_(file), dimensions_(dimensions), inference_(file, current_node) {}

  Result<Model> read() {
    TH_ASSIGN(const auto inputs, bind_inputs(file_.graph(), dimensions_, model_.warnings));
    TH_TRY(read_graph(file_.graph(), inputs));
    TH_TRY(set_layouts());
    TH_TRY(trace_lifetimes(graphs_, model_));
    return std::move(model_);
  }

 private:
  struct Scope {
    std::size_t graph = 0;
    std::unordered_map<std::string_view, std::size_t> tensors;
    std::unordered_map<std::string_view, const onnx::TypeProto*> declared;
    std::unordered_set<std::string_view> outputs;
    /// The node that is being read.
    Node node;
  };

  Result<std::vector<Value>> read_graph(const onnx::GraphProto& stored,
                                        const std::vector<Value>& inputs) {
    if (!scopes_.empty()) scopes_.back().node.calls.push_back(graphs_.size());
    Scope& scope = scopes_.emplace_back(Scope{.graph = graphs_.size()});
    graphs_.emplace_back();
    for (const auto* infos : {&stored.input(), &stored.value_info(), &stored.output()}) {
      for (const auto& info : *infos) scope.declared[info.name()] = &info.type();
    }
    for (const auto& output : stored.output()) scope.outputs.insert(output.name());
    for (const auto& constant : stored.initializer()) {
      TH_TRY(define(constant.name(), value_of(constant)));
    }
    for (const auto& constant : stored.sparse_initializer()) {
      TH_TRY(define(constant.values().name(), sparse_value(constant)));
    }

    Graph graph{.keeps_inputs = scope.graph != 0};
    for (int index = 0; index < stored.input_size(); ++index) {
      // Older files list their weights among the inputs.
      const std::string& name = stored.input(index).name();
      if (scope.tensors.contains(name)) continue;
      TH_ASSIGN(const auto tensor,
                define(name, index < std::ssize(inputs) ? inputs[index] : Value{}));
      graph.inputs.push_back(tensor);
    }
    for (const auto& node : stored.node()) {
      scope.node = {.type = node.op_type(), .index = graph.nodes.size(), .reuse = reuse_of(node)};
      TH_TRY(read_node(node, scope.node));
      graph.nodes.push_back(std::move(scope.node));
    }
    std::vector<Value> outputs;
    for (const auto& output : stored.output()) {
      const auto tensor = look_up(output.name());
      if (!tensor) return invalid_lifetime(output.name(), "it is an output, but no node makes it");
      graph.outputs.push_back(*tensor);
      outputs.push_back(values_[*tensor]);
    }
    graphs_[scope.graph] = std::move(graph);
    scopes_.pop_back();
    return outputs;
  }

  Result<> read_node(const onnx::NodeProto& stored, Node& node) {
    Arguments arguments;
    for (const std::string& name : stored.input()) {
      const auto tensor = name.empty() ? std::nullopt : look_up(name);
      if (!tensor && !name.empty()) {
        return invalid_lifetime(name,
                                concat(describe(stored), " reads it before any node makes it"));
      }
      if (tensor) node.inputs.push_back(*tensor);
      arguments.push_back(tensor ? &values_[*tensor] : nullptr);
    }
    TH_ASSIGN(auto outputs, evaluate(stored, arguments));
    outputs.resize(stored.output_size());
    for (int index = 0; index < stored.output_size(); ++index) {
      if (stored.output(index).empty()) continue;
      TH_ASSIGN(const auto tensor, define(stored.output(index), std::move(outputs[index])));
      node.outputs.push_back(tensor);
      // The caller needs room for an output, however it comes about.
      if (is_foldable(stored, arguments) && values_[tensor].shape &&
          !values_[tensor].is_constant() &&
          !scopes_.back().outputs.contains(stored.output(index))) {
        values_[tensor].folded = true;
        model_.tensors[tensor].kind = TensorKind::constant;
      }
      if (!values_[tensor].shape && !values_[tensor].is_constant() && first_unknown_.empty()) {
        first_unknown_ = concat(". The first comes from ", describe(stored), ": ", reason_);
      }
    }
    if (is_standard(stored)) note_quantization(stored, arguments, node);
    return {};
  }

  Result<std::vector<Value>> evaluate(const onnx::NodeProto& node, const Arguments& arguments) {
    if (is_standard(node) && node.op_type() == "Constant") return std::vector{constant_of(node)};
    if (has_subgraphs(node)) {
      const auto read = [this](const auto& graph, const auto& inputs) {
        return read_graph(graph, inputs);
      };
      TH_ASSIGN(Followed followed, follow_subgraphs(node, arguments, inference_.opset(), read));
      reason_ = "its shape depends on the branch or on the number of turns";
      if (followed.state_varies) {
        leave_out(concat("the state of ", describe(node),
                         " changes its shape from turn to turn, "
                         "and the plan covers only the first"));
      }
      return std::move(followed.outputs);
    }
    if (inference_.hides_tensors(node)) {
      leave_out(concat("the plan leaves out the tensors within functions, such as that of ",
                       describe(node), ". Inline them with onnx.inliner"));
    }
    auto outputs = inference_.outputs_of(node, arguments);
    reason_ = outputs ? "its shape depends on the data" : outputs.error().message;
    if (!outputs) return std::vector<Value>();
    if (outputs->size() == 1) outputs->front().numbers = fold(node, arguments, outputs->front());
    return outputs;
  }

  /// Only the first reason is told.
  void leave_out(std::string reason) {
    if (!std::exchange(model_.incomplete, true)) model_.warnings.push_back(std::move(reason));
  }

  /// A subgraph may read the tensors of the graphs around it. They then count as inputs of the
  /// node that calls it, which keeps them live through every turn of a loop.
  std::optional<std::size_t> look_up(std::string_view name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->tensors.find(name);
      if (found == scope->tensors.end()) continue;
      if (scope != scopes_.rbegin()) scope->node.inputs.push_back(found->second);
      return found->second;
    }
    return std::nullopt;
  }

  Result<std::size_t> define(const std::string& name, Value value) {
    Scope& scope = scopes_.back();
    const std::size_t tensor = values_.size();
    if (tensor == max_requests) {
      return fail(Code::too_large, "the model has more than ", max_requests, " tensors");
    }
    if (!scope.tensors.emplace(name, tensor).second)
      return invalid_lifetime(name, "it is made twice");
    const auto declared = scope.declared.find(name);
    if (declared != scope.declared.end() && !value.is_constant() &&
        (!value.shape || inference_.has_unknown_opset())) {
      Value stated = value_of(*declared->second, dimensions_);
      if (stated.shape) value = std::move(stated);
    }
    model_.tensors.push_back(
        {.id = scope.graph == 0 ? name : concat('s', scope.graph, '.', name),
         .name = name,
         .kind = value.is_constant() ? TensorKind::constant : TensorKind::activation});
    values_.push_back(std::move(value));
    return tensor;
  }

  /// ONNX keeps quantization with the operators that go into and out of it.
  void note_quantization(const onnx::NodeProto& stored, const Arguments& arguments,
                         const Node& node) {
    const std::string& type = stored.op_type();
    const bool is_fused = is_among(type, "QLinearConv QLinearMatMul");
    if (!is_fused && !is_among(type, "QuantizeLinear DequantizeLinear")) return;
    const auto numbers = [&](std::size_t index) -> std::optional<Numbers> {
      const Value* value = index < arguments.size() ? arguments[index] : nullptr;
      if (value == nullptr) return Numbers();
      if (value->numbers || value->stored == nullptr) return value->numbers;
      return numbers_of(*value->stored, max_quantization_channels);
    };
    const auto scales = numbers(is_fused ? 6 : 1);
    const auto zero_points = numbers(is_fused ? 7 : 2);
    const auto& tensors = type == "DequantizeLinear" ? node.inputs : node.outputs;
    if (!scales || !zero_points || tensors.empty() || !values_[tensors[0]].shape) return;

    Quantization quantization;
    for (const double scale : *scales) quantization.scales.push_back(static_cast<float>(scale));
    for (const double zero : *zero_points) quantization.zero_points.push_back(to_integer(zero));
    if (scales->size() > 1) {
      const std::int64_t axis = integer_attribute(stored, "axis", 1);
      const auto rank = std::ssize(*values_[tensors[0]].shape);
      quantization.axis = static_cast<std::uint32_t>(axis < 0 ? axis + rank : axis);
    }
    quantizations_[tensors[0]] = std::move(quantization);
  }

  Result<> set_layouts() {
    std::vector<std::size_t> unsized;
    for (std::size_t index = 0; index < values_.size(); ++index) {
      const Value& value = values_[index];
      ModelTensor& tensor = model_.tensors[index];
      const int bits = narrow_bits(value.type);
      if (value.shape && bits != 0) {
        const std::uint64_t bytes =
            saturating_add(saturating_multiply(element_count(*value.shape), bits), 7) / 8;
        TH_TRY(set_layout(tensor, {.shape = {bytes}, .dtype = DType{}}, 1, model_.warnings));
      } else if (value.shape && dtype_of(value.type) != DType{}) {
        TH_TRY(set_layout(tensor,
                          {.shape = {value.shape->begin(), value.shape->end()},
                           .dtype = dtype_of(value.type),
                           .quantization = std::move(quantizations_[index])},
                          1, model_.warnings));
      } else if (tensor.kind != TensorKind::constant) {
        tensor.kind = TensorKind::unsized;
        unsized.push_back(index);
      }
      if (value.folded) {
        model_.folded_bytes = saturating_add(model_.folded_bytes, byte_size(tensor.layout));
      }
    }
    if (!unsized.empty()) {
      model_.incomplete = true;
      model_.warnings.push_back(concat("no size is known before a run for ",
                                       list_tensors(model_, unsized), ", which the plan leaves out",
                                       first_unknown_));
    }
    return {};
  }

  static Failure invalid_lifetime(std::string_view name, std::string_view reason) {
    return fail(Code::bad_file, "tensor ", quote(name), " has an invalid lifetime: ", reason);
  }

  const onnx::ModelProto& file_;
  const Dimensions& dimensions_;
  Inference inference_;
  Model model_;
  std::vector<Graph> graphs_;
  std::deque<Scope> scopes_;
  /// One for each of the model's tensors.
  std::deque<Value> values_;
  std::unordered_map<std::size_t, Quantization> quantizations_;
  /// Why the last node's outputs would have no shape.
  std::string reason_;
  std::string first_unknown_;
};

}  // namespace

Result<Model> read_onnx(std::string_view file, const Dimensions& dimensions) {
  if (file.size() > INT_MAX) return fail(Code::too_large, "an ONNX file is at most 2 GiB");
  onnx::ModelProto model;
  if (!model.ParseFromArray(file.data(), static_cast<int>(file.size()))) {
    return fail(Code::bad_file, "the file is truncated, damaged or not an ONNX model");
  }
  if (!model.has_graph() || model.opset_import_size() == 0) {
    return fail(Code::bad_file, "the file is truncated or not an ONNX model: it has no ",
                model.has_graph() ? "opset" : "graph");
  }
  const auto read = [&](CurrentNode& current_node) {
    return OnnxReader(model, dimensions, current_node).read();
  };
  Inference::load_operators();
  TH_TRY(try_in_child([&](CurrentNode& current_node) { std::ignore = read(current_node); }));
  CurrentNode unwatched{};
  return read(unwatched);
}

}  // namespace tensorheap::planner
