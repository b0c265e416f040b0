#pragma once

#include <functional>
#include <span>

#include "memory/memory.hpp"

namespace tensorheap::testing {

using UseBytes = std::function<void(std::span<std::byte>)>;

// These import the fd as any program could, and without the adapters.
void with_cuda_bytes(const Memory& memory, const UseBytes& use);
/// For a device whose memory the host can see, as lavapipe's.
void with_vulkan_bytes(const Memory& memory, const UseBytes& use);

}  // namespace tensorheap::testing
