// What the heaps of GPUs have in common. A driver takes long to load and can fail in many ways, so
// that waits for the first allocation, on the thread that makes it.
#pragma once

#include <algorithm>
#include <atomic>
#include <charconv>
#include <limits>
#include <mutex>

#include "error/fail.hpp"
#include "heap_kind.hpp"
#include "machine.hpp"

namespace tensorheap::heaps {

/// `Gpu` has open(index), total_bytes() and allocate(size).
template <typename Gpu>
class GpuHeap final : public DescribedHeap {
 public:
  [[nodiscard]] static Opened open(HeapInfo info) {
    const std::string number = device_of(info);
    std::uint32_t index = 0;
    std::from_chars(number.data(), number.data() + number.size(), index);
    if (number != concat(index))
      return fail(Code::invalid_argument, "its name must end in a number");
    return std::make_unique<GpuHeap>(std::move(info), index);
  }

  GpuHeap(HeapInfo info, std::uint32_t index) : DescribedHeap(std::move(info)), index_(index) {}

  [[nodiscard]] std::uint64_t limit() const override { return limit_; }

  Result<Allocation> allocate(const Request& request) override {
    const std::lock_guard lock(mutex_);
    // After a failure it is tried again, since the driver may have been installed meanwhile.
    if (!gpu_) {
      auto opened = Gpu::open(index_);
      if (!opened) return fail(Code::no_suitable_heap, opened.error().message);
      gpu_ = std::move(*opened);
      limit_ = gpu_->total_bytes();
    }
    if (request.size > limit_) return fail(Code::exhausted, "the GPU has ", human_size(limit_));
    return gpu_->allocate(request.size);
  }

 private:
  const std::uint32_t index_;
  std::atomic<std::uint64_t> limit_ = std::numeric_limits<std::uint64_t>::max();
  std::mutex mutex_;
  std::unique_ptr<Gpu> gpu_;
};

/// "0" to `count` - 1, and always "0": only the driver can tell that there is none.
[[nodiscard]] inline std::vector<std::string> numbered(std::size_t count) {
  std::vector<std::string> names = {"0"};
  while (names.size() < count) names.push_back(concat(names.size()));
  return names;
}

[[nodiscard]] inline std::size_t count_nvidia_nodes() {
  return std::ranges::count_if(list_nodes("/dev", "nvidia"), [](const std::string& name) {
    return name.size() > 6 && name.find_first_not_of("0123456789", 6) == std::string::npos;
  });
}

}  // namespace tensorheap::heaps
