// The interface of a kind of heap. Each file kinds/NAME.cpp defines `const HeapKind&
// NAME_heap_kind()`, and the build lists those functions in all_heap_kinds().
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "heaps/discover.hpp"

namespace tensorheap::heaps {

using Opened = Result<std::unique_ptr<Heap>>;

struct HeapKind {
  /// The heap's name. For a kind with one heap for each device, a pattern: "drm:<node>".
  std::string_view name;
  /// Kinds are listed in this order, and each heap's cost starts from it. See HeapInfo::cost.
  int cost = 0;
  /// For a pattern: the devices of this machine.
  std::vector<std::string> (*list_devices)() = nullptr;
  /// Fills in what the name and the machine tell of a heap, before the configuration has its say.
  /// `configured` is whether the configuration mentions the heap.
  void (*describe)(HeapInfo& info, bool configured) = nullptr;
  /// Its error says why the heap cannot be used.
  Opened (*open)(HeapInfo info) = nullptr;
  /// The configuration may have its buffers set aside at start-up. They must be dma-bufs.
  bool takes_reserves = false;
};

[[nodiscard]] std::span<const HeapKind& (*const)()> all_heap_kinds();

/// What follows the colon in a heap's name.
[[nodiscard]] inline std::string device_of(const HeapInfo& info) {
  return info.name.substr(info.name.find(':') + 1);
}

/// The usual description of memory that a driver allocates from RAM.
inline void describe_driver_memory(HeapInfo& info, MemoryKind kind) {
  info.traits = {.kind = kind, .needs_sync = true};
  info.slow = true;
  info.system_ram = true;
}

/// `heap`, with buffers that it sets aside when fill_reserve() is called.
[[nodiscard]] std::unique_ptr<Heap> with_reserves(std::unique_ptr<Heap> heap,
                                                  const std::vector<Reserve>& reserves);

class DescribedHeap : public Heap {
 public:
  explicit DescribedHeap(HeapInfo info) : info_(std::move(info)) {}
  [[nodiscard]] const HeapInfo& info() const final { return info_; }

 private:
  HeapInfo info_;
};

}  // namespace tensorheap::heaps
