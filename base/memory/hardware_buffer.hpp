#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

/// One reference to an AHardwareBuffer. libnativewindow.so is loaded on first use.
class HardwareBuffer {
 public:
  HardwareBuffer() = default;
  /// Adopts a reference.
  explicit HardwareBuffer(void* handle) : handle_(handle) {}
  HardwareBuffer(HardwareBuffer&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  HardwareBuffer& operator=(HardwareBuffer&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~HardwareBuffer();

  /// A socket that holds one reference, to be passed on like any other fd and unpacked once.
  [[nodiscard]] Result<UniqueFd> pack() const;
  /// Never blocks: an empty or foreign `socket` is an error.
  [[nodiscard]] static Result<HardwareBuffer> unpack(int socket);

  /// The bytes that lock() makes reachable, by the buffer's own description.
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] Result<std::byte*> lock(bool write) const;
  [[nodiscard]] Result<> unlock() const;

  [[nodiscard]] void* get() const { return handle_; }

 private:
  void* handle_ = nullptr;
};

}  // namespace tensorheap
