// What a Pool and its detached allocations share.
//
// Locks are taken in this order: growth_, shards by index, pages_lock_. The list of chunks and the
// number of shards change only under every shard's lock, so any one of those keeps them still.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <mutex>

#include "os/fork_guard.hpp"
#include "shard.hpp"
#include "tensorheap/pool.hpp"

namespace tensorheap::detail {

class PoolCore {
 public:
  [[nodiscard]] static Result<std::shared_ptr<PoolCore>> create(Client& client,
                                                                PoolOptions options);
  PoolCore(Client& client, PoolOptions options);

  /// The common case: room in the pool, and a shard that is not busy. Null says to call allocate().
  [[nodiscard, gnu::always_inline]] void* allocate_quickly(std::size_t size,
                                                           std::size_t alignment) {
    if ((alignment & (alignment - 1)) != 0 || alignment == 0 || forked()) [[unlikely]]
      return nullptr;
    alignment = std::max(alignment, min_alignment_);
    const unsigned size_class = size_class_of(size, alignment);
    Shard& shard = own_shard();
    if (!shard.lock.try_lock()) return nullptr;
    const std::lock_guard guard(shard.lock, std::adopt_lock);
    shard.last_thread.store(&preferred_shard, std::memory_order_relaxed);
    if (shard.headroom < size) return nullptr;
    if (Span* span = shard.open_span(size_class, size, alignment))
      return shard.allocate_slot(*span, size);
    return allocate_in(shard, {size, alignment, Use::tracked});
  }
  [[nodiscard]] Result<void*> allocate(std::size_t size, std::size_t alignment, Use use);

  /// False, with nothing changed, unless an allocation in that use starts at `address`.
  [[nodiscard, gnu::always_inline]] bool release(void* address, Use use) {
    return with_slot(address, use, [this](Shard& shard, Span& span, Slot& slot) {
      if (shard.free_slot(span, slot)) drop_span(shard, &span);
    });
  }
  [[nodiscard]] Result<std::span<std::byte>> detach(void* address);
  /// Why `address` is not the start of a tracked allocation.
  [[nodiscard]] Error explain(const char* verb, const void* address);

  void release_all();
  [[nodiscard]] Result<Chunk*> chunk_at(const void* address);
  [[nodiscard]] PoolStats stats();
  [[nodiscard]] std::vector<Leak> leaks();
  std::uint64_t trim();
  void report(const Error& error) const;

 private:
  class AllShardsLock;
  struct Request {
    std::size_t size;
    std::size_t alignment;
    Use use;
  };
  static constexpr unsigned max_shards = 8;

  /// A child would hand out the same shared pages as its parent.
  [[nodiscard]] bool forked() const { return fork_guard_.inherited(); }
  Shard& own_shard() {
    const unsigned count = shard_count_.load(std::memory_order_acquire);
    // A fast path: with one shard, there is no need to load the thread-local `preferred_shard`.
    if (count == 1) [[likely]]
      return shards_[0];
    return shards_[preferred_shard < count ? preferred_shard : 0];
  }

  /// Calls `action` under the lock of the shard that owns the allocation.
  template <typename Action>
  [[gnu::always_inline]] bool with_slot(const void* address, Use use, const Action& action) {
    if (forked()) [[unlikely]]
      return false;
    for (Shard* shard = &own_shard(); shard != nullptr;) {
      const std::lock_guard guard(shard->lock);
      Span* span = pages_.span_at(address);
      Shard* owner = span != nullptr ? span->owner.load(std::memory_order_relaxed) : nullptr;
      if (owner == shard) [[likely]] {
        Slot* slot = slot_at(*span, address);
        if (slot == nullptr || slot->use != use) return false;
        action(*shard, *span, *slot);
        return true;
      }
      shard = owner;
    }
    return false;
  }

  Shard& lock_a_shard();
  std::unique_lock<SpinLock> guard_pages();
  [[gnu::noinline, gnu::flatten]] void* allocate_in(Shard& shard, const Request& request);
  void* allocate_past_headroom(Shard& shard, const Request& request);
  [[gnu::noinline, gnu::flatten]] void drop_span(Shard& shard, Span* span);
  void drop_empty_spans();
  Result<std::unique_ptr<Chunk>> new_chunk(std::uint64_t size, std::size_t alignment);
  Result<std::unique_ptr<Chunk>> chunk_for(std::size_t size, std::size_t alignment);

  // The default model costs a call to __tls_get_addr for each allocation.
  [[gnu::tls_model("initial-exec")]] static inline thread_local unsigned preferred_shard = 0;

  std::array<Shard, max_shards> shards_;
  ForkGuard fork_guard_;
  std::size_t min_alignment_;
  std::atomic<unsigned> shard_count_ = 1;
  std::uint64_t peak_ = 0;
  Pages pages_;
  SpinLock pages_lock_;
  /// Held across the call to the daemon, so that threads that run out together add one buffer.
  std::mutex growth_;
  /// Large, so that an allocation with a large alignment seldom needs a buffer of its own.
  std::size_t least_chunk_alignment_ = 65536;
  Client* client_;
  PoolOptions options_;
};

}  // namespace tensorheap::detail
