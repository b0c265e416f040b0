#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/result.hpp"
#include "tensorheap/view.hpp"

namespace tensorheap {

/// Where a byte of a buffer is, for a driver. `fd` is borrowed.
struct FdLocation {
  int fd = -1;
  std::uint64_t offset = 0;
};

/// Something that belongs to one buffer in this process, such as its registration with a driver.
/// It is destroyed before the buffer is unmapped and its fd closed.
class Attachment {
 public:
  virtual ~Attachment() = default;
  /// Whether a device can have work on the buffer under way that no fence stands for.
  [[nodiscard]] virtual bool queues_work() const { return false; }
  /// If so, this waits for that work. It is called before the buffer is sent, lent, shared or
  /// committed, and before a frame goes back, unless that is with a fence.
  [[nodiscard]] virtual Result<> finish_work() { return {}; }
};

/// What buffers and frames have in common. On an empty handle (released, sent or moved from) the
/// getters return empty values, and everything else fails with Code::closed.
class MemoryHandle {
 public:
  explicit operator bool() const { return block_ != nullptr; }

  [[nodiscard]] const std::string& id() const;
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& heap() const;
  /// Complete, with strides and offsets, and with actual sizes in place of bounds.
  [[nodiscard]] const Layout& layout() const;
  /// The layout as it was allocated, with its UpTo bounds. If nothing varies, it is layout().
  [[nodiscard]] const Layout& bounds() const;
  /// The bytes that the layout and the needs call for. It shrinks when a frame is resized, unless
  /// that is a record.
  [[nodiscard]] std::uint64_t size() const;
  /// The bytes that the memory really has: at least 64 more than a tensor's size.
  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] const Traits& traits() const;
  /// The `address_alignment` of all the needs that it was made for; 0 if they have none.
  [[nodiscard]] std::uint32_t address_alignment() const;
  [[nodiscard]] bool writable() const;

  /// Borrowed. Nobody can tell who has it afterwards, so the memory is never reused. Fails for an
  /// AHardwareBuffer, which has no fd.
  [[nodiscard]] Result<int> fd() const;
  /// As fd(), for imports with an fd for each plane.
  [[nodiscard]] Result<FdLocation> locate(std::uint64_t offset) const;
  /// The borrowed AHardwareBuffer*, or null for other memory. It too rules out reuse.
  [[nodiscard]] void* hardware_buffer() const;

  /// All capacity() bytes, at an address that never changes, with no cache sync and no fence wait:
  /// for runtimes that keep a pointer. It lasts as long as this handle, and as any attachment.
  /// Writing through it is only allowed if writable(). Fails for an AHardwareBuffer, and on a GPU.
  [[nodiscard]] Result<std::span<std::byte>> map() const;

  using MakeAttachment = std::function<Result<std::unique_ptr<Attachment>>()>;
  /// The buffer's attachment under `key`, made by `make` on first use. Every frame that arrives in
  /// the same buffer finds the same one. `key` is any address that the caller owns.
  [[nodiscard]] Result<Attachment*> attachment(const void* key, const MakeAttachment& make) const;

  MemoryHandle(const MemoryHandle&) = delete;
  MemoryHandle& operator=(const MemoryHandle&) = delete;

 protected:
  friend detail::MappedBuffer* mapped_of(const MemoryHandle& handle) { return handle.block_; }
  explicit MemoryHandle(detail::MappedBuffer* block = nullptr) : block_(block) {}
  ~MemoryHandle() = default;

  detail::MappedBuffer* block_;
};

}  // namespace tensorheap
