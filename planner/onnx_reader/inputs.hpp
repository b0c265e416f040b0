#pragma once

#include <string>
#include <vector>

#include "value.hpp"

namespace tensorheap::planner {

/// One value for each of the main graph's inputs, with `dimensions` filled in. An input that stays
/// open is an error, and a dimension that no input has is a warning.
[[nodiscard]] Result<std::vector<Value>> bind_inputs(const onnx::GraphProto& graph,
                                                     const Dimensions& dimensions,
                                                     std::vector<std::string>& warnings);

}  // namespace tensorheap::planner
