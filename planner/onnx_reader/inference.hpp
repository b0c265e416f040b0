#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "trial_run.hpp"
#include "value.hpp"

namespace tensorheap::planner {

/// libonnx's shape inference, one node at a time, so that folded values can feed into it.
class Inference {
 public:
  Inference(const onnx::ModelProto& model, CurrentNode& current_node);

  /// Loads libonnx's operator schemas before try_in_child() forks, so that they are loaded only
  /// once.
  static void load_operators();

  /// One for each output. The error is libonnx's reason for not knowing.
  [[nodiscard]] Result<std::vector<Value>> outputs_of(const onnx::NodeProto& node,
                                                      const Arguments& arguments) const;

  /// The model uses an opset that libonnx does not know, so the shapes in the file take precedence.
  [[nodiscard]] bool has_unknown_opset() const { return has_unknown_opset_; }
  /// Of the standard operators.
  [[nodiscard]] int opset() const { return opsets_.at(""); }
  /// Whether the node calls a function of the model that has tensors of its own.
  [[nodiscard]] bool hides_tensors(const onnx::NodeProto& node) const;
  /// Whether the model itself defines the node's operator.
  [[nodiscard]] bool calls_function(const onnx::NodeProto& node) const {
    return functions_.contains(node.domain() + ':' + node.op_type());
  }

 private:
  [[nodiscard]] Result<std::vector<Value>> infer(onnx::NodeProto node,
                                                 const Arguments& arguments) const;

  std::unordered_map<std::string, int> opsets_;
  std::unordered_map<std::string, const onnx::FunctionProto*> functions_;
  bool has_unknown_opset_ = false;
  CurrentNode& current_node_;
};

/// `node "conv1" (Conv)`.
[[nodiscard]] std::string describe(const onnx::NodeProto& node);

}  // namespace tensorheap::planner
