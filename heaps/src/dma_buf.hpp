// What can be done with any dma-buf, whoever exported it.
#pragma once

#include <string_view>

#include "memory/memory.hpp"

namespace tensorheap::heaps {

/// An ioctl, repeated while it is interrupted.
int retry_ioctl(int fd, unsigned long request, const void* argument);

/// Gives the kernel as much of `name` as it takes. Kernels before 5.3 take none.
void name_dma_buf(int fd, std::string_view name);

/// Names `fd`, and takes its size from the kernel.
[[nodiscard]] Result<Memory> adopt_dma_buf(UniqueFd fd, std::string_view name);

[[nodiscard]] Result<> zero_dma_buf(const Memory& memory);

/// Whether `memory` is the only reference: no other fd, mapping, message in flight or driver.
[[nodiscard]] bool held_by_nobody_else(const Memory& memory);

}  // namespace tensorheap::heaps
