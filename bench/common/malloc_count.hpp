// What a stretch of code costs. A program that links malloc_count.cpp has its malloc replaced.
#pragma once

#include <cstdint>
#include <functional>

namespace tensorheap::bench {

/// How often malloc ran within `stretch`. Two calls to write(-1) mark the same stretch for strace.
[[nodiscard]] std::uint64_t mallocs_in(const std::function<void()>& stretch);

}  // namespace tensorheap::bench
