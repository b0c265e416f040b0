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
  /// The byte at the start of the frame, an fd or a plane, ready for the CPU; null if that fails.
  /// Any thread may call it.
  [[nodiscard]] virtual std::byte* map(std::uint64_t offset) = 0;
  /// Whether it is a frame that the sink has lent to upstream.
  [[nodiscard]] virtual bool is_of_sink() const { return false; }
  /// Whether it went to a decoder that renders directly into it.
  [[nodiscard]] virtual bool used_by_decoder() const { return false; }
};

/// For Backing::map(). A plane need not be where its offset says: see View::bytes().
template <typename Byte>
[[nodiscard]] std::byte* address_in(const View<Byte>& view, std::uint64_t offset) {
  const auto* image = std::get_if<Image>(&view.layout());
  for (std::size_t index = 0; image != nullptr && index < image->planes.size(); ++index) {
    if (image->planes[index].offset == offset)
      return const_cast<std::byte*>(view.plane(index).data);
  }
  return view.data() != nullptr ? const_cast<std::byte*>(view.data()) + offset : nullptr;
}

/// The first `size` bytes of `frame`: dma-buf memory for each dma-buf, fd memory for each memfd,
/// and otherwise plain memory. Null if that cannot be mapped.
[[nodiscard]] Owned<GstBuffer> wrap(const MemoryHandle& frame, std::size_t size,
                                    const std::shared_ptr<Backing>& backing);

/// What wrap() was given, if `buffer` is still exactly that memory; otherwise null.
[[nodiscard]] Backing* backing_of(GstBuffer* buffer);

/// From here on, an element that wants to write to `buffer` gets a copy.
void make_read_only(GstBuffer* buffer);

}  // namespace tensorheap::gst
