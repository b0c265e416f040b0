#pragma once

#include <string_view>

#include "tensorheap/needs.hpp"

namespace tensorheap {

/// What a kind of memory can do. Code outside base/memory and heaps/ asks these, and never which
/// kind it has.
struct Capabilities {
  /// It is its fds, which can be passed on and stored any number of times. Otherwise it has none,
  /// and each export makes one that can be adopted once.
  bool has_fds = false;
  /// Its fds are dma-bufs, which drivers import.
  bool dma_buf = false;
  /// It has an `AHardwareBuffer*`, which Android's APIs import.
  bool android_handle = false;
  /// The CPU can map it, at any alignment and for as long as it likes.
  bool mappable = false;
  /// The CPU reaches it only between begin_access() and end_access(), at an address that its
  /// allocator chooses.
  bool lockable = false;
  /// CPU access needs begin_access() and end_access(), even if it is uncached.
  bool needs_sync = false;
  /// Drivers attach fences to it, for which poll() on its fds waits. See Memory::busy_fd().
  bool implicit_fences = false;
  /// Readers get other fds than writers, through which the kernel refuses writes.
  bool read_only_form = false;
  /// It has no pages until they are committed or touched, and whoever does that is charged.
  bool lazy_pages = false;
  /// Its allocator may choose the layout, and fixes the usage and the CPU access for good. So it
  /// cannot be reused for another request.
  bool fixed_usage = false;
  /// Only the GPU of Traits::device_uuid can reach it, so nobody gets it without naming its heap.
  bool on_gpu = false;
};

/// All false for a kind that this build does not know.
[[nodiscard]] const Capabilities& capabilities_of(MemoryKind kind);

/// In the usual five groups of hexadecimal digits.
[[nodiscard]] std::string uuid_text(const std::array<std::uint8_t, 16>& uuid);

/// "memfd", "dma-buf" and so on, or "unknown".
[[nodiscard]] std::string_view memory_kind_name(MemoryKind kind);

}  // namespace tensorheap
