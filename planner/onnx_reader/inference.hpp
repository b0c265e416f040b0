#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "rehearsal.hpp"
#include "value.hpp"

namespace tensorheap::planner {

/// libonnx's shape inference, one node at a time, so that folded values can feed into it.
class Inference {
 public:
  Inference(const onnx::ModelProto& model, Whereabouts& whereabouts);

  /// Does now what libonnx would do on first use, so that a rehearsal need not repeat it.
  static void load_operators();

  /// One for each output. The error is libonnx's reason for not knowing.
  [[nodiscard]] Result<std::vector<Value>> outputs_of(const onnx::NodeProto& node,
                                                      const Arguments& arguments) const;

  /// The model uses an opset that libonnx does not know, so the file's own shapes count first.
  [[nodiscard]] bool is_behind() const { return is_behind_; }

 private:
  [[nodiscard]] Result<std::vector<Value>> infer(onnx::NodeProto node,
                                                 const Arguments& arguments) const;

  std::unordered_map<std::string, int> opsets_;
  std::unordered_map<std::string, const onnx::FunctionProto*> functions_;
  bool is_behind_ = false;
  Whereabouts& whereabouts_;
};

/// `node "conv1" (Conv)`.
[[nodiscard]] std::string describe(const onnx::NodeProto& node);

}  // namespace tensorheap::planner
