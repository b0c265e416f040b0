#pragma once

#include <functional>
#include <vector>

#include "value.hpp"

namespace tensorheap::planner {

/// Reads a subgraph, given what is known of its inputs, and returns what is known of its outputs.
using ReadSubgraph =
    std::function<Result<std::vector<Value>>(const onnx::GraphProto&, const std::vector<Value>&)>;

[[nodiscard]] bool has_subgraphs(const onnx::NodeProto& node);

struct Followed {
  std::vector<Value> outputs;
  /// A loop's state has another shape after the first turn.
  bool state_varies = false;
};

/// Reads those subgraphs of `node` that can run, and returns what is known of its outputs.
[[nodiscard]] Result<Followed> follow_subgraphs(const onnx::NodeProto& node,
                                                const Arguments& arguments, int opset,
                                                const ReadSubgraph& read);

}  // namespace tensorheap::planner
