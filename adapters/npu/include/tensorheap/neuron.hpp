// Buffers and frames as memory of MediaTek's NeuroPilot.
#pragma once

#include <memory>
#include <string>

#include "tensorheap/memory_handle.hpp"

/// As in NeuronAdapter.h.
struct NeuronMemory;

namespace tensorheap {

namespace detail {
class NpuRuntime;
}

class Neuron {
 public:
  /// Loads the Neuron adapter, which then stays loaded. It must be the library that runs the model.
  /// Without `library`, one that the process has already loaded comes before the usual names.
  [[nodiscard]] static Result<Neuron> load(const std::string& library = {});

  /// The whole buffer, for NeuronExecution_setInputFromMemory and setOutputFromMemory. It is
  /// registered on first use, and freed before the buffer is unmapped: do not free it. Keep
  /// `buffer` until the execution has ended. An AHardwareBuffer must be a BLOB.
  [[nodiscard]] Result<NeuronMemory*> memory(const MemoryHandle& buffer) const;

 private:
  Neuron() = default;
  std::shared_ptr<const detail::NpuRuntime> runtime_;
};

}  // namespace tensorheap
