#pragma once

#include <string>
#include <vector>

#include "formats/tflite_file.hpp"
#include "model/graph.hpp"

namespace tensorheap::planner {

/// "CONV_2D", or a custom operator's own name.
[[nodiscard]] std::string operator_name(const tflite::OperatorCode& code);
[[nodiscard]] Reuse operator_reuse(const tflite::OperatorCode& code);
/// In the order that they run. The numbers are not checked.
[[nodiscard]] std::vector<std::int32_t> called_subgraphs(const tflite::Operator& op);
/// For Operator::scratch_bytes. `node` has its type and its tensors.
[[nodiscard]] std::vector<std::uint64_t> kernel_scratch(const Node& node, const Model& model);

}  // namespace tensorheap::planner
