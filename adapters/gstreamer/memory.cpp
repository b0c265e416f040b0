#include "memory.hpp"

#include <gst/allocators/allocators.h>

#include "memory/capabilities.hpp"

#include <algorithm>
#include <atomic>

namespace tensorheap::gst {
namespace {

/// Attached to each GstMemory of ours that is not a slice of another.
struct Attached {
  std::shared_ptr<Backing> backing;
  /// Where in the frame it begins.
  std::uint64_t offset = 0;
  std::atomic<int> write_maps = 0;
};

GQuark attachment_key() {
  static const GQuark key = g_quark_from_static_string("tensorheap-backing");
  return key;
}

Attached* attached_to(GstMemory* memory) {
  return static_cast<Attached*>(gst_mini_object_get_qdata(&memory->mini_object, attachment_key()));
}

GstMemory* attach(GstMemory* memory, std::size_t size, std::shared_ptr<Backing> backing,
                  std::uint64_t offset) {
  gst_memory_resize(memory, 0, size);
  gst_mini_object_set_qdata(&memory->mini_object, attachment_key(),
                            new Attached{std::move(backing), offset},
                            [](gpointer attached) { delete static_cast<Attached*>(attached); });
  return memory;
}

Attached& attached_to_whole(GstMemory* memory) {
  return *attached_to(memory->parent != nullptr ? memory->parent : memory);
}

/// FFmpeg's decoders keep a finished picture mapped for writing while they predict others from it.
/// GStreamer will not share such memory between buffers, and asks for a copy of it to push. Since
/// the picture no longer changes, a read-only alias will do.
GstMemory* copy_or_alias(GstMemory* memory, gssize offset, gssize size) {
  const Attached* attached = attached_to(memory);
  if (attached != nullptr && attached->write_maps > 0 && attached->backing->used_by_decoder() &&
      memory->offset == 0 && offset == 0 && size == -1) {
    GstMemory* twin = gst_fd_allocator_alloc(memory->allocator, gst_fd_memory_get_fd(memory),
                                             memory->maxsize, GST_FD_MEMORY_FLAG_DONT_CLOSE);
    attach(twin, memory->size, attached->backing, attached->offset);
    GST_MINI_OBJECT_FLAG_SET(twin, GST_MEMORY_FLAG_READONLY);
    return twin;
  }
  static GstAllocator* const stock = gst_fd_allocator_new();
  return stock->mem_copy(memory, offset, size);
}

/// The stock allocators would mmap() each frame anew, and fault every page in again. Reusing one
/// GstMemory for many frames is no way out: a slice of it would not keep its frame on loan.
GstAllocator* with_our_mappings(GstAllocator* allocator) {
  allocator->mem_map_full = [](GstMemory* memory, GstMapInfo* info, gsize) -> gpointer {
    Attached& attached = attached_to_whole(memory);
    if ((info->flags & GST_MAP_WRITE) != 0) ++attached.write_maps;
    return attached.backing->map(attached.offset);
  };
  allocator->mem_unmap_full = [](GstMemory* memory, GstMapInfo* info) {
    if ((info->flags & GST_MAP_WRITE) != 0) --attached_to_whole(memory).write_maps;
  };
  allocator->mem_copy = copy_or_alias;
  GST_OBJECT_FLAG_SET(allocator, GST_OBJECT_FLAG_MAY_BE_LEAKED);
  return allocator;
}

/// Where each GstMemory of the frame begins.
std::vector<std::uint64_t> pieces_of(const MemoryHandle& frame, Backing& backing) {
  std::vector<std::uint64_t> starts = {0};
  const auto* image = std::get_if<Image>(&frame.layout());
  if (image == nullptr) return starts;
  const auto address = [&](std::uint64_t at) {
    return reinterpret_cast<std::uintptr_t>(backing.map(at));
  };
  for (const Plane& plane : image->planes) {
    if (const auto place = frame.locate(plane.offset)) {
      starts.push_back(plane.offset - place->offset);
    } else if (address(plane.offset) - address(0) != plane.offset) {
      starts.push_back(plane.offset);
    }
  }
  std::ranges::sort(starts);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

GstMemory* new_memory(const MemoryHandle& frame, Backing& backing, std::uint64_t start,
                      std::size_t size) {
  // Downstream treats all memory from the dma-buf allocator as a dma-buf, so a memfd needs the
  // other.
  static GstAllocator* const memfds = with_our_mappings(gst_fd_allocator_new());
  static GstAllocator* const dma_bufs = with_our_mappings(gst_dmabuf_allocator_new());

  const Capabilities& can = capabilities_of(frame.traits().kind);
  // An empty frame has no last byte, and is wrapped like memory with no fd.
  if (const auto last = frame.locate(start + size - 1);
      can.mappable && last && last->offset == size - 1) {
    return gst_fd_allocator_alloc(can.dma_buf ? dma_bufs : memfds, last->fd, size,
                                  GST_FD_MEMORY_FLAG_DONT_CLOSE);
  }
  std::byte* data = backing.map(start);
  if (data == nullptr) return nullptr;
  return gst_memory_new_wrapped({}, data, size, 0, size, nullptr, nullptr);
}

}  // namespace

Owned<GstBuffer> wrap(const MemoryHandle& frame, std::size_t size,
                      const std::shared_ptr<Backing>& backing) {
  Owned<GstBuffer> buffer(gst_buffer_new());
  const std::vector<std::uint64_t> starts = pieces_of(frame, *backing);
  for (std::size_t index = 0; index < starts.size(); ++index) {
    const std::uint64_t start = starts[index];
    const std::uint64_t end = index + 1 < starts.size() ? starts[index + 1] : frame.size();
    GstMemory* memory = new_memory(frame, *backing, start, end - start);
    if (memory == nullptr) return nullptr;
    const std::size_t wanted = std::clamp<std::uint64_t>(size, start, end) - start;
    gst_buffer_append_memory(buffer.get(), attach(memory, wanted, backing, start));
  }
  return buffer;
}

Backing* backing_of(GstBuffer* buffer) {
  if (gst_buffer_n_memory(buffer) != 1) return nullptr;
  GstMemory* memory = gst_buffer_peek_memory(buffer, 0);
  const Attached* attached = attached_to(memory);
  return attached != nullptr && memory->offset == 0 ? attached->backing.get() : nullptr;
}

void make_read_only(GstBuffer* buffer) {
  for (guint index = 0; index < gst_buffer_n_memory(buffer); ++index) {
    GST_MINI_OBJECT_FLAG_SET(gst_buffer_peek_memory(buffer, index), GST_MEMORY_FLAG_READONLY);
  }
}

}  // namespace tensorheap::gst
