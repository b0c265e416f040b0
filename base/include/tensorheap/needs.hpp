#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace tensorheap {

/// The numbers of these enums are part of the protocol.
enum class Caching : std::uint32_t { any = 0, cached = 1, uncached = 2, prefer_uncached = 3 };

/// Parties' accesses add up. `none` holds only if no party asks for more.
enum class CpuAccess : std::uint32_t {
  unstated = 0,
  none = 1,
  read = 2,
  write = 3,
  read_write = 4
};

/// What one user of a buffer requires. The defaults require nothing, and so does an alignment of 0.
struct Needs {
  /// The heaps that will do. Empty: any.
  std::vector<std::string> heaps;
  bool dma_buf = false;
  bool contiguous = false;
  bool below_4gib = false;
  Caching caching = Caching::any;
  CpuAccess cpu = CpuAccess::unstated;
  /// No padding at the end of a row.
  bool packed_rows = false;
  /// In bytes, a power of two: of the mapped address and of each plane's offset.
  std::uint32_t address_alignment = 0;
  /// In bytes.
  std::uint32_t size_alignment = 0;
  /// In bytes: of each row of each plane.
  std::uint32_t stride_alignment = 0;
  /// In pixels: rows have room for a multiple of this.
  std::uint32_t width_alignment = 0;
  /// In rows: planes have room for a multiple of this.
  std::uint32_t height_alignment = 0;
  /// AHARDWAREBUFFER_USAGE_* bits beyond CPU access. Any bit here calls for the `ahwb` heap.
  std::uint64_t ahwb_usage = 0;
  /// New memory gets no huge pages, so its size is not rounded up to them and the kernel compacts
  /// nothing for it. A buffer that already has them still suits.
  bool small_pages = false;
  bool operator==(const Needs&) const = default;
};

enum class MemoryKind : std::uint32_t {
  memfd = 1,
  dma_buf = 2,
  hardware_buffer = 3,
  opaque_fd = 4
};

/// What a heap's memory really is.
struct Traits {
  MemoryKind kind = MemoryKind::memfd;
  bool contiguous = false;
  bool below_4gib = false;
  bool cached = true;
  /// CPU access must be bracketed by cache syncs. Read and write scopes do that.
  bool needs_sync = false;
  /// For an opaque fd: the GPU that it is on, as Vulkan and CUDA both name it; else zeros.
  std::array<std::uint8_t, 16> device_uuid{};
  /// For one that Vulkan made: its index among that device's memory types.
  std::uint32_t memory_type = 0;
  bool operator==(const Traits&) const = default;
};

}  // namespace tensorheap
