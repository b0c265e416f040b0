#include "tensorheap/nnapi.hpp"

#include "error/fail.hpp"
#include "runtime.hpp"

namespace tensorheap {

Result<Nnapi> Nnapi::load(const std::string& library) {
  const detail::NpuApi api{.name = "NNAPI",
                           .prefix = "ANeuralNetworksMemory",
                           .libraries = {"libneuralnetworks.so"},
                           .hardware_buffer_rule = "Android's log gives the reason"};
  Nnapi nnapi;
  TH_ASSIGN(nnapi.runtime_, detail::NpuRuntime::load(api, library));
  return nnapi;
}

Result<ANeuralNetworksMemory*> Nnapi::memory(const MemoryHandle& buffer) const {
  if (!runtime_) return fail(Code::closed, "this Nnapi was moved from");
  TH_ASSIGN(void* const object, runtime_->memory(buffer));
  return static_cast<ANeuralNetworksMemory*>(object);
}

}  // namespace tensorheap
