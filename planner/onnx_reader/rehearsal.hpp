#pragma once

#include <array>
#include <functional>

#include "tensorheap/result.hpp"

namespace tensorheap::planner {

/// While libonnx is at work on a node, this holds the start of its description.
using Whereabouts = std::array<char, 200>;

/// libonnx trusts axes, ranks and strides, and crashes on a model that has them wrong. This runs
/// `work` in a child process first, and fails if the child ends inside libonnx.
[[nodiscard]] Result<> rehearse(const std::function<void(Whereabouts&)>& work);

}  // namespace tensorheap::planner
