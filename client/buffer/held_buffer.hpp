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

  /// Its word in the client's page, counted from 1; 0 if it can never be cached.
  std::uint32_t cache_slot = 0;
  std::uint32_t reuses = 0;
  /// Whether its sort of memory is worth caching. See ReuseCache::suits().
  bool reusable = false;
  /// What it was allocated with, if it has a slot.
  Layout layout;
  AllocateOptions options;
};

}  // namespace tensorheap::detail
