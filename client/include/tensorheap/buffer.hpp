#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorheap/memory_handle.hpp"
#include "tensorheap/timeout.hpp"

namespace tensorheap {

namespace detail {
class BufferTable;
struct HeldBuffer;
}  // namespace detail

struct ShareOptions {
  bool writable = false;
  /// A token holds no reference to its buffer. With this it does, until it is first opened or the
  /// time is up (a day at most).
  Timeout keep = Timeout::zero();
};

struct CommitOptions {
  /// Nobody can open it for writing afterwards. For `host` memory the kernel enforces that.
  bool seal = false;
};

/// A named part of a buffer, such as one tensor of an arena.
struct Region {
  std::string name;
  std::uint64_t offset = 0;
  Layout layout;
  bool operator==(const Region&) const = default;
};

/// One client's hold on a buffer. The memory goes when its last holder lets go.
class Buffer : public MemoryHandle {
 public:
  Buffer();
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  [[nodiscard]] Result<ReadView> read() const;
  [[nodiscard]] Result<WriteView> write();
  [[nodiscard]] Result<DeviceScope> device_scope() const;

  /// A token with which any client, of any user, can open the buffer. For `host` memory the kernel
  /// keeps another user's reader from writing; for a dma-buf only this library does.
  [[nodiscard]] Result<std::string> share(const ShareOptions& options = {}) const;

  /// How many bytes hold data, as of the open or the last set_used(). At first, size().
  [[nodiscard]] std::uint64_t used() const;
  Result<> set_used(std::uint64_t bytes);

  /// Names parts of the buffer, for its other holders and for `tensorheap show`.
  Result<> set_regions(const std::vector<Region>& regions);
  [[nodiscard]] Result<std::vector<Region>> regions() const;

  /// False if the buffer was opened, or if Client::keep() found it already there.
  [[nodiscard]] bool created() const;
  /// Finishes a buffer that Client::keep() created: others can open it now, and it stays until it
  /// is removed. End write scopes first.
  Result<> commit(const CommitOptions& options = {});

  /// Empties the handle. It does not wait for the daemon. Views stay valid.
  void release();

 private:
  friend class detail::BufferTable;
  explicit Buffer(std::shared_ptr<detail::HeldBuffer> held);
  std::shared_ptr<detail::HeldBuffer> held_;
};

}  // namespace tensorheap
