// NeuroPilot's memory calls are NNAPI's under other names, so one class serves both.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/memory_handle.hpp"

namespace tensorheap::detail {

struct NpuApi {
  std::string_view name;
  /// What its memory calls start with.
  std::string_view prefix;
  /// In order of preference.
  std::vector<std::string> libraries;
  /// What to check when it refuses an AHardwareBuffer.
  std::string_view hardware_buffer_rule;
};

class NpuRuntime {
 public:
  [[nodiscard]] static Result<std::shared_ptr<const NpuRuntime>> load(NpuApi api,
                                                                      const std::string& library);
  /// The runtime's object for `buffer`, made once.
  [[nodiscard]] Result<void*> memory(const MemoryHandle& buffer) const;

 private:
  [[nodiscard]] Result<void*> import_fd(const MemoryHandle& buffer) const;
  [[nodiscard]] Result<void*> import_hardware_buffer(const MemoryHandle& buffer) const;

  NpuApi api_;
  int (*from_fd_)(std::size_t size, int protection, int fd, std::size_t offset, void**) = nullptr;
  /// Null in early versions.
  int (*from_hardware_buffer_)(const void* buffer, void**) = nullptr;
  void (*free_)(void* memory) = nullptr;
};

}  // namespace tensorheap::detail
