#pragma once

#include <string>

namespace tensorheap::daemon {

/// Hex digits of `bytes` bytes from the kernel's generator.
[[nodiscard]] std::string random_hex(std::size_t bytes);

}  // namespace tensorheap::daemon
