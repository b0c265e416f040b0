#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "memory/memory.hpp"
#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"

namespace tensorheap::heaps {

struct HeapInfo {
  /// "host", "dma:system", "udmabuf", "drm:card0", "ahwb".
  std::string name;
  Traits traits;
  /// The most that may be charged to it, in bytes.
  std::uint64_t limit = 0;
  /// The largest single buffer; 0 for no bound but `limit`.
  std::uint64_t max_buffer = 0;
  /// Of the heaps that suit, the cheapest is tried first. Scarce memory costs more.
  int cost = 0;
  /// allocate() may take milliseconds, so the daemon calls it from a worker thread.
  bool slow = false;
  /// Why it cannot be used, with the fix. Empty if it can.
  std::string unusable;
  /// Its memory is ordinary RAM, which other such heaps draw on too.
  bool system_ram = false;
  /// Its large buffers get huge pages, unless they need small ones.
  bool huge_pages = false;
  /// Its buffers have a multiple of this many bytes; 0 for the page size.
  std::uint64_t granularity = 0;
};

[[nodiscard]] inline bool gives_huge_pages(const HeapInfo& heap, const Needs& needs) {
  return heap.huge_pages && !needs.small_pages;
}

struct Request {
  /// What the kernel should call it: "th:<id>:<name>". A heap cuts it to the length it can take.
  std::string name;
  /// A multiple of the page size.
  std::uint64_t size = 0;
  Layout layout;
  Needs needs;
  /// A write seal may be added later.
  bool sealable = false;
};

struct Allocation {
  Memory memory;
  /// Set where the allocator chose the strides itself.
  std::optional<Layout> layout;
  /// It came from a reserve, and goes back through Heap::recycle().
  bool reserved = false;
  /// How much of it the heap itself has committed in huge pages.
  std::uint64_t huge_bytes = 0;
  /// Set where only the driver knows them.
  std::optional<Traits> traits;
};

struct ReserveUse {
  std::uint64_t idle_buffers = 0;
  std::uint64_t idle_bytes = 0;
};

/// A source of memory. Called from any thread.
class Heap {
 public:
  virtual ~Heap() = default;
  [[nodiscard]] virtual const HeapInfo& info() const = 0;
  /// As info().limit, unless the heap learns it from a driver that it loads on first use.
  [[nodiscard]] virtual std::uint64_t limit() const { return info().limit; }
  /// Returns zeroed memory of at least `request.size` bytes, or Code::exhausted if there is none.
  virtual Result<Allocation> allocate(const Request& request) = 0;

  // Only a heap with a reserve overrides the rest.

  /// Takes back reserved memory, which other processes may still hold. Must be quick.
  virtual void recycle(Memory memory) { memory = {}; }
  /// Called once at start-up, with the sizes of the reserved buffers that are already in use.
  virtual Result<> fill_reserve(const std::vector<std::uint64_t>& /*in_use*/) { return {}; }
  [[nodiscard]] virtual ReserveUse reserve_use() const { return {}; }
};

}  // namespace tensorheap::heaps
