#pragma once

#include "value.hpp"

namespace tensorheap::planner {

/// The elements of a node's only output, whose type and shape are known, if they follow from small
/// constants and from shapes. Exporters compute the arguments of Reshape, Resize, Slice and Pad in
/// the graph, and libonnx follows few of those computations.
[[nodiscard]] std::optional<Numbers> fold(const onnx::NodeProto& node, const Arguments& arguments,
                                          const Value& output);

}  // namespace tensorheap::planner
