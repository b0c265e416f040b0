// Buffers and frames as memory of Android's Neural Networks API.
#pragma once

#include <memory>
#include <string>

#include "tensorheap/memory_handle.hpp"

/// As in android/NeuralNetworks.h.
struct ANeuralNetworksMemory;

namespace tensorheap {

namespace detail {
class NpuRuntime;
}

class Nnapi {
 public:
  /// Loads `library`, or libneuralnetworks.so, which then stays loaded.
  [[nodiscard]] static Result<Nnapi> load(const std::string& library = {});

  /// The whole buffer, for ANeuralNetworksExecution_setInputFromMemory and setOutputFromMemory. It
  /// is registered on first use, and freed before the buffer is unmapped: do not free it. Keep
  /// `buffer` until the execution has ended.
  [[nodiscard]] Result<ANeuralNetworksMemory*> memory(const MemoryHandle& buffer) const;

 private:
  Nnapi() = default;
  std::shared_ptr<const detail::NpuRuntime> runtime_;
};

}  // namespace tensorheap
