#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tensorheap/model.hpp"

namespace tensorheap::planner {

/// Which of its inputs' memory an operator's one output may use.
enum class Reuse {
  none,
  /// The first input's: the output has the same bytes in another shape.
  reshape,
  /// That of any input of the output's shape: each element is read before it is written.
  elementwise,
};

/// Tensors are indices into Model::tensors.
struct Node {
  std::string type;
  std::size_t index = 0;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  /// The subgraphs that it runs, in order. Its own tensors stay live meanwhile.
  std::vector<std::size_t> calls;
  Reuse reuse = Reuse::none;
  std::vector<std::uint64_t> scratch_bytes;
};

struct Graph {
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  std::vector<Node> nodes;
  /// A loop body whose outputs are copied straight to its inputs needs both at the end.
  bool keeps_inputs = false;
};

/// `"t3" ("conv/bias")`, for messages.
[[nodiscard]] std::string describe(const ModelTensor& tensor);

/// Gives a tensor its layout, and marks one without bytes as empty. `type_size` counts where no
/// DType does. Quantization that contradicts the shape is left out, with a warning.
[[nodiscard]] Result<> set_layout(ModelTensor& tensor, Tensor description, std::size_t type_size,
                                  std::vector<std::string>& warnings);

/// Runs through the first graph, then any that nothing calls, and so fills in the model's
/// operators, inputs, outputs and lifetimes.
[[nodiscard]] Result<> trace_lifetimes(const std::vector<Graph>& graphs, Model& model);

/// `tensors "a", "b" and 3 more`.
[[nodiscard]] std::string list_tensors(const Model& model, const std::vector<std::size_t>& tensors);

}  // namespace tensorheap::planner
