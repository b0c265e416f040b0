#pragma once

#include <cstdint>
#include <functional>

namespace tensorheap::testing {

/// Calls `step` to warm up, which maps the pools, and then `steps` times more. It prints how often
/// malloc ran in those. Two calls to write(-1) mark the same stretch for strace.
void count(std::uint64_t steps, const std::function<void(std::uint64_t number)>& step);

}  // namespace tensorheap::testing
