#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tensorheap/model.hpp"

namespace tensorheap::planner {

/// Lengths for the inputs' open dimensions, by their name or as "INPUT:AXIS".
using Dimensions = std::map<std::string, std::int64_t>;

/// Reads an ONNX model and infers its shapes. It forks, so call it before starting threads.
[[nodiscard]] Result<Model> read_onnx(std::string_view file, const Dimensions& dimensions = {});

}  // namespace tensorheap::planner
