#pragma once

#include "buffer/mapped_buffer.hpp"
#include "tensorheap/client.hpp"

namespace tensorheap::detail {

class BufferTable;

/// What a Buffer handle refers to. When the handle is released, it may move to the ReuseCache.
struct HeldBuffer {
  std::shared_ptr<BufferTable> table;
  std::shared_ptr<MappedBuffer> mapped;
  std::atomic<std::uint64_t> used = 0;
  bool created = false;
  /// The daemon may reuse it, and awaits a declaration of how this client leaves it.
  bool reusable = false;
  /// ClientPage::unmap, as it was before the buffer was asked for.
  std::uint32_t unmap = 0;

  /// Its word in the client's page, counted from 1; 0 if it can never be in the ReuseCache.
  std::uint32_t cache_slot = 0;
  std::uint32_t reuses = 0;
  /// False once it has been shared, or the daemon's record of it has changed in another way. Only
  /// the daemon can reset that.
  std::atomic<bool> cacheable = true;
  /// What it was allocated with, if it has a slot.
  Layout layout;
  AllocateOptions options;
};

}  // namespace tensorheap::detail
