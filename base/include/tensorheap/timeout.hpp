#pragma once

#include <chrono>

namespace tensorheap {

/// How long to wait. Zero or less means not at all.
using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

}  // namespace tensorheap
