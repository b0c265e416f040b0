// Buffers and frames for CUDA. libcuda.so.1 is loaded on first use, and no toolkit is needed.
//
// Once a buffer has a pointer, the library waits for all work in the device's primary context,
// which the runtime API, PyTorch and ONNX Runtime use, before the buffer is sent, lent, shared or
// committed, and before its frame goes back. A `fence` given to send() or release() takes the
// place of that wait.
#pragma once

#include "tensorheap/subscriber.hpp"

namespace tensorheap::cuda {

struct DevicePointer {
  /// A CUdeviceptr to the buffer's first byte. It is the same for every frame in that buffer. A
  /// kernel that writes through it faults, unless the handle is writable().
  std::uint64_t address = 0;
  /// The device's number in this process, which CUDA_VISIBLE_DEVICES can make another than the
  /// heap's.
  int device = 0;
};

/// For memory of a `cuda:N` heap, imported once for each buffer. It lasts as long as the handle, or
/// a DeviceScope of it.
[[nodiscard]] Result<DevicePointer> pointer(const MemoryHandle& buffer);
/// The same, after waiting for the frame's fence.
[[nodiscard]] Result<DevicePointer> pointer(const Frame& frame, Timeout timeout = forever);

/// Pins `host` memory, once for each buffer, so that copies to and from any GPU are direct and can
/// be asynchronous. Kernels on `device` can also use it in place, through the result.
[[nodiscard]] Result<DevicePointer> pin(const MemoryHandle& buffer, int device = 0);

}  // namespace tensorheap::cuda
