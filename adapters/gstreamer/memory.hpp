// Frames as GstMemory.
#pragma once

#include <cstddef>
#include <memory>

#include "plugin.hpp"
#include "tensorheap/memory_handle.hpp"

namespace tensorheap::gst {

/// What keeps a frame's bytes valid for as long as GStreamer refers to them.
class Backing {
 public:
  virtual ~Backing() = default;
  /// The first byte, ready for the CPU; null if that fails. Any thread may call it.
  [[nodiscard]] virtual std::byte* map() = 0;
  /// Whether it went to a decoder that renders directly into it.
  [[nodiscard]] virtual bool used_by_decoder() const { return false; }
};

/// The first `size` bytes of `frame`: dma-buf memory for a dma-buf, fd memory for a memfd, and
/// plain memory for what is not one fd. Null if that cannot be mapped.
[[nodiscard]] Owned<GstBuffer> wrap(const MemoryHandle& frame, std::size_t size,
                                    std::shared_ptr<Backing> backing);

/// What wrap() was given, if `buffer` is still exactly that memory; otherwise null.
[[nodiscard]] Backing* backing_of(GstBuffer* buffer);

/// From here on, an element that wants to write to `buffer` gets a copy.
void make_read_only(GstBuffer* buffer);

}  // namespace tensorheap::gst
