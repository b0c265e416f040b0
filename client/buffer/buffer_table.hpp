#pragma once

#include <set>

#include "session/session.hpp"

namespace tensorheap::detail {

/// What a Buffer handle has.
struct HeldBuffer {
  std::shared_ptr<BufferTable> holdings;
  std::shared_ptr<MappedBuffer> block;
  std::atomic<std::uint64_t> used = 0;
  bool created = false;
  /// From 1; 0 if it can never be cached.
  std::uint32_t cache_slot = 0;
  std::uint32_t reuses = 0;
  /// What it was allocated with, if it may be cached.
  Layout layout;
  AllocateOptions options;
};

/// The buffers that one session holds, and its cache of those that it has freed.
class BufferTable : public std::enable_shared_from_this<BufferTable> {
 public:
  BufferTable(std::shared_ptr<Session> session, std::uint64_t cache_bytes)
      : session_(std::move(session)), cache_limit_(cache_bytes) {}

  /// Code::closed after close(). It is the moment to give the cache up, if the daemon has asked.
  [[nodiscard]] Result<std::shared_ptr<Session>> session();

  /// A cached buffer that was allocated in just this way; an empty one if there is none.
  [[nodiscard]] Result<Buffer> reuse(const Layout& layout, const AllocateOptions& options);
  /// One try. With `keep`, `options.name` is the kept buffer's.
  [[nodiscard]] Result<Buffer> allocate(const Layout& layout, const AllocateOptions& options,
                                        bool keep, bool notify);
  [[nodiscard]] Result<Buffer> open(const wire::Draft& draft, wire::OpenRequest& request);
  [[nodiscard]] Result<Buffer> import_fds(std::span<const int> fds, Layout layout,
                                          const ImportOptions& options);

  void release(std::shared_ptr<HeldBuffer> held);
  /// False if it was empty.
  bool empty_cache();
  void release_all();
  void close();

  /// Null unless `buffer` is one of these.
  [[nodiscard]] MappedBuffer* block_of(const Buffer& buffer) const;

 private:
  class Opening;
  using Holdable = std::shared_ptr<HeldBuffer>;

  [[nodiscard]] Result<Buffer> adopt(Session& session, Packet reply, Holdable held);
  // These need `mutex_`.
  [[nodiscard]] Holdable take_near_match(const Layout& layout, const AllocateOptions& options);
  [[nodiscard]] Holdable uncache(std::size_t index);
  void set_cache_word(const HeldBuffer& held, bool cached) const;
  void let_go(HeldBuffer& held);
  void send_releases();
  void heed_trim();
  void drop_cache();
  void drop_all();

  std::mutex mutex_;
  std::shared_ptr<Session> session_;
  /// By buffer: its handles, cached ones included. The daemon counts them as one hold.
  std::map<std::uint64_t, std::set<HeldBuffer*>> handles_;
  /// While a call may be about to hold a buffer again, releases wait here.
  int openings_ = 0;
  std::vector<std::uint64_t> unreleased_;

  /// Oldest first.
  std::vector<Holdable> cache_;
  const std::uint64_t cache_limit_;
  std::uint64_t cached_bytes_ = 0;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t last_slot_ = 0;
  std::uint32_t trims_seen_ = 0;
};

}  // namespace tensorheap::detail
