// Buffers that are set aside at start-up, before contiguous memory fragments. This is the one place
// where memory passes from one client to another, so a buffer is lent again only once the kernel
// shows no other holder, and after it has been zeroed.
#include <algorithm>
#include <chrono>
#include <mutex>
#include <ranges>
#include <thread>

#include "dma_buf.hpp"
#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "layout/checked.hpp"

namespace tensorheap::heaps {
namespace {

class ReservingHeap final : public Heap {
 public:
  ReservingHeap(std::unique_ptr<Heap> heap, const std::vector<Reserve>& reserves)
      : heap_(std::move(heap)) {
    for (const auto& [size, count] : reserves)
      size_classes_[round_up(size, page_size())].count += count;
  }

  [[nodiscard]] const HeapInfo& info() const override { return heap_->info(); }

  Result<Allocation> allocate(const Request& request) override {
    if (auto reserved = take(request)) return std::move(*reserved);
    auto fresh = heap_->allocate(request);
    // The fd store lets go of a released buffer a moment after the daemon does.
    constexpr int retries = 10;
    for (int retry = 0; retry < retries && !fresh && has_idle(request.size); ++retry) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (auto reserved = take(request)) return std::move(*reserved);
    }
    return fresh;
  }

  void recycle(Memory memory) override {
    const std::lock_guard lock(mutex_);
    const auto size_class = size_classes_.find(memory.size());
    // The configuration may have changed since the buffer was lent.
    if (size_class != size_classes_.end() &&
        size_class->second.idle.size() < size_class->second.count) {
      size_class->second.idle.push_back({std::move(memory), true});
    }
  }

  Result<> fill_reserve(const std::vector<std::uint64_t>& in_use) override {
    const std::lock_guard lock(mutex_);
    // The largest first, while the most room is left.
    for (auto& [size, size_class] : std::views::reverse(size_classes_)) {
      const auto lent = static_cast<std::size_t>(std::ranges::count(in_use, size));
      while (lent + size_class.idle.size() < size_class.count) {
        auto allocation = allocate_within_limit(size);
        if (!allocation) {
          return fail(allocation.error().code, "only ", lent + size_class.idle.size(), " of ",
                      size_class.count, " buffers of ", human_size(size), " could be reserved on ",
                      info().name, ": ", allocation.error().message);
        }
        size_class.idle.push_back({std::move(allocation->memory), false});
      }
    }
    return {};
  }

  [[nodiscard]] ReserveUse reserve_use() const override {
    const std::lock_guard lock(mutex_);
    return idle_use();
  }

 private:
  struct IdleBuffer {
    Memory memory;
    bool was_lent = false;
  };
  struct SizeClass {
    std::size_t count = 0;
    std::vector<IdleBuffer> idle;
  };

  /// A small request must not use up what was set aside for frames.
  static bool serves(std::uint64_t reserved, std::uint64_t wanted) {
    return wanted <= reserved && wanted > reserved / 2;
  }

  [[nodiscard]] ReserveUse idle_use() const {
    ReserveUse use;
    for (const auto& [size, size_class] : size_classes_) {
      use.idle_buffers += size_class.idle.size();
      use.idle_bytes += size_class.idle.size() * size;
    }
    return use;
  }

  // Checked here because the system heap, asked for too much, wakes the OOM killer instead of
  // failing.
  Result<Allocation> allocate_within_limit(std::uint64_t size) {
    if (saturating_add(idle_use().idle_bytes, size) > info().limit) {
      return fail(Code::exhausted, "reserves are at most ", human_size(info().limit));
    }
    return heap_->allocate({.name = "th:reserve", .size = size});
  }

  [[nodiscard]] bool has_idle(std::uint64_t wanted) const {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(size_classes_, [&](const auto& entry) {
      return serves(entry.first, wanted) && !entry.second.idle.empty();
    });
  }

  std::optional<IdleBuffer> take_unheld(std::uint64_t wanted) {
    const std::lock_guard lock(mutex_);
    for (auto& [size, size_class] : size_classes_) {
      if (!serves(size, wanted)) continue;
      const auto found = std::ranges::find_if(size_class.idle, [](const IdleBuffer& idle) {
        return !idle.was_lent || held_by_nobody_else(idle.memory);
      });
      if (found == size_class.idle.end()) continue;
      IdleBuffer taken = std::move(*found);
      size_class.idle.erase(found);
      return taken;
    }
    return std::nullopt;
  }

  std::optional<Allocation> take(const Request& request) {
    auto idle = take_unheld(request.size);
    if (!idle) return std::nullopt;
    if (idle->was_lent && !zero_dma_buf(idle->memory)) {
      recycle(std::move(idle->memory));
      return std::nullopt;
    }
    name_dma_buf(idle->memory.fd(), request.name);
    return Allocation{.memory = std::move(idle->memory), .reserved = true};
  }

  std::unique_ptr<Heap> heap_;
  mutable std::mutex mutex_;
  /// By buffer size.
  std::map<std::uint64_t, SizeClass> size_classes_;
};

}  // namespace

std::unique_ptr<Heap> with_reserves(std::unique_ptr<Heap> heap,
                                    const std::vector<Reserve>& reserves) {
  return std::make_unique<ReservingHeap>(std::move(heap), reserves);
}

}  // namespace tensorheap::heaps
