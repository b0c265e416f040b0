#pragma once

#include <cstdint>
#include <string>

namespace tensorheap::daemon {

/// Hex digits of `bytes` bytes from the kernel's generator.
[[nodiscard]] std::string random_hex(std::size_t bytes);
/// From 1 to 2^63 - 1. A counter would start again in a daemon that has lost its state.
[[nodiscard]] std::uint64_t random_epoch();

}  // namespace tensorheap::daemon
