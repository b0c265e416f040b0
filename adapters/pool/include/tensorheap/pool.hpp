// Many small allocations out of a few large buffers, with no call to the daemon for each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/client.hpp"

namespace tensorheap {

namespace detail {
class PoolCore;
}

struct PoolOptions {
  /// Of each of its buffers, as the CLI shows them.
  std::string name = "pool";
  std::string heap;
  std::vector<std::string> devices;
  /// For its buffers. `address_alignment` also holds for every allocation.
  Needs needs;
  /// Of the first buffer. Later ones grow with the pool, and a large allocation gets what it needs.
  std::uint64_t buffer_size = std::uint64_t{16} << 20;
  /// The most that its buffers may add up to. 0: only the daemon's limits.
  std::uint64_t max_size = 0;
  /// Hears of errors that cannot be returned, such as a bad pointer in deallocate(). Any thread
  /// may call it. Unset: they are written to standard error.
  std::function<void(const Error&)> on_error;
};

/// Where a byte of a pool is. `buffer` and `fd` are borrowed, and last while anything is allocated
/// in that buffer. `fd` is -1 for an AHardwareBuffer.
struct PoolLocation {
  const Buffer* buffer = nullptr;
  int fd = -1;
  std::uint64_t offset = 0;
};

struct PoolStats {
  /// The sizes that were asked for, detached allocations included.
  std::uint64_t bytes_in_use = 0;
  std::uint64_t peak_bytes_in_use = 0;
  /// The sizes of its buffers.
  std::uint64_t bytes_reserved = 0;
  std::uint64_t buffers = 0;
  /// How many it has ever made.
  std::uint64_t allocations = 0;
};

/// An allocation that has not been released.
struct Leak {
  void* address = nullptr;
  std::uint64_t size = 0;
  std::string buffer_id;
  std::uint64_t offset = 0;
};

/// "4096 bytes at offset 65536 of buffer 12".
[[nodiscard]] std::string to_string(const Leak& leak);

/// Memory of a pool that this handle alone owns: leak_check() and release_all() pass over it, and
/// it stays valid after the Pool is destroyed.
class DetachedAllocation {
 public:
  DetachedAllocation() = default;
  DetachedAllocation(DetachedAllocation&& other) noexcept;
  DetachedAllocation& operator=(DetachedAllocation&& other) noexcept;
  ~DetachedAllocation() { release(); }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] Result<PoolLocation> locate() const;

  /// Empties the handle.
  void release();

 private:
  friend class Pool;
  std::shared_ptr<detail::PoolCore> core_;
  std::span<std::byte> bytes_;
};

/// Any thread may use it at any time. Its bookkeeping is private to this process, so nothing that
/// a peer writes into the buffers can damage it. In the child of a fork() it is inert.
///
/// As a memory_resource, allocate() throws std::bad_alloc, whose what() gives the cause.
class Pool final : public std::pmr::memory_resource {
 public:
  /// Allocates the first buffer. `client` must outlive the pool, and not be moved.
  [[nodiscard]] static Result<std::unique_ptr<Pool>> create(Client& client,
                                                            PoolOptions options = {});
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() override;

  /// `alignment` is any power of two. The memory is not zeroed, and at least 64 readable bytes
  /// follow it.
  [[nodiscard]] Result<void*> try_allocate(std::size_t size,
                                           std::size_t alignment = alignof(std::max_align_t));
  /// Fails, and changes nothing, unless `address` is null or the start of a live allocation.
  Result<> release(void* address);
  /// Releases everything but detached allocations. The buffers stay, for reuse.
  void release_all();

  [[nodiscard]] Result<DetachedAllocation> allocate_detached(
      std::size_t size, std::size_t alignment = alignof(std::max_align_t));
  /// Hands a live allocation over to a handle.
  [[nodiscard]] Result<DetachedAllocation> detach(void* address);

  /// For any address in the pool's buffers, not only the start of an allocation.
  [[nodiscard]] Result<PoolLocation> locate(const void* address) const;
  /// A write scope on the whole buffer that holds `address`, for heaps that need cache syncs.
  [[nodiscard]] Result<WriteView> write(const void* address);

  [[nodiscard]] PoolStats stats() const;
  /// What is outstanding, by address.
  [[nodiscard]] std::vector<Leak> leak_check() const;
  /// Gives empty buffers back to the daemon, and returns their size.
  std::uint64_t trim();

  /// Passes `error` to PoolOptions::on_error, for adapters whose callers cannot be told.
  void report(const Error& error) const;

 private:
  explicit Pool(std::shared_ptr<detail::PoolCore> core) : core_(std::move(core)) {}
  void* do_allocate(std::size_t size, std::size_t alignment) override;
  void do_deallocate(void* address, std::size_t size, std::size_t alignment) override;
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override;

  std::shared_ptr<detail::PoolCore> core_;
};

}  // namespace tensorheap
