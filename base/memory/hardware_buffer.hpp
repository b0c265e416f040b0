#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

/// Where a lock has put one plane.
struct LockedPlane {
  std::byte* data = nullptr;
  std::uint64_t stride = 0;
  std::uint64_t rows = 0;
};

/// The offset of one plane from another. It wraps around if they are mapped the other way round.
[[nodiscard]] inline std::uint64_t distance(const std::byte* from, const std::byte* to) {
  return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

/// One reference to an AHardwareBuffer. libnativewindow.so is loaded on first use.
class HardwareBuffer {
 public:
  HardwareBuffer();
  /// Adopts a reference.
  explicit HardwareBuffer(void* handle);
  HardwareBuffer(HardwareBuffer&& other) noexcept;
  HardwareBuffer& operator=(HardwareBuffer&& other) noexcept;
  ~HardwareBuffer();

  /// A socket that holds one reference, to be passed on like any other fd and unpacked once.
  [[nodiscard]] Result<UniqueFd> pack() const;
  /// Never blocks: an empty or foreign `socket` is an error.
  [[nodiscard]] static Result<HardwareBuffer> unpack(int socket);

  /// The bytes that its layout spans, by the buffer's own description.
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] bool is_yuv() const;

  /// Gives the first plane. Overlapping locks of an image are undefined, so they share one, and a
  /// writer cannot join readers.
  [[nodiscard]] Result<std::byte*> lock(bool write) const;
  [[nodiscard]] Result<> unlock() const;
  /// Of a YUV buffer that is locked; else empty. Some allocators map each plane on its own, so
  /// nothing need lie between them, and they can move from one lock to the next.
  [[nodiscard]] std::vector<LockedPlane> locked_planes() const;

  [[nodiscard]] void* get() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorheap
