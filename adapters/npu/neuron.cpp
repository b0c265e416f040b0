#include "tensorheap/neuron.hpp"

#include "error/fail.hpp"
#include "runtime.hpp"

namespace tensorheap {

Result<Neuron> Neuron::load(const std::string& library) {
  const detail::NpuApi api{
      .name = "NeuroPilot",
      .prefix = "NeuronMemory",
      .libraries = {"libneuronusdk_adapter.mtk.so", "libneuron_adapter_mgvi.so",
                    "libneuron_adapter.so", "libneuronusdk_adapter.so",
                    "libneuronusdk_adapter.10.mtk.so", "libneuronusdk_adapter.9.mtk.so"},
      .hardware_buffer_rule = "It takes only a BLOB, and only on Android"};
  Neuron neuron;
  TH_ASSIGN(neuron.runtime_, detail::NpuRuntime::load(api, library));
  return neuron;
}

Result<NeuronMemory*> Neuron::memory(const MemoryHandle& buffer) const {
  if (!runtime_) return fail(Code::closed, "this Neuron was moved from");
  TH_ASSIGN(void* const object, runtime_->memory(buffer));
  return static_cast<NeuronMemory*>(object);
}

}  // namespace tensorheap
