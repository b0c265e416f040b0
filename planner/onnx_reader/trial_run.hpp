#pragma once

#include <array>
#include <functional>

#include "tensorheap/result.hpp"

namespace tensorheap::planner {

/// While libonnx works on a node, this holds the start of its description. It is in shared memory,
/// so that the parent can name the node after a crash.
using CurrentNode = std::array<char, 200>;

/// libonnx trusts axes, ranks and strides, and crashes on a model that has them wrong. This runs
/// `work` in a child process first, and fails if the child ends inside libonnx.
[[nodiscard]] Result<> try_in_child(const std::function<void(CurrentNode&)>& work);

}  // namespace tensorheap::planner
