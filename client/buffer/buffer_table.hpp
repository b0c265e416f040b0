#pragma once

#include <functional>

#include "buffer/holds.hpp"
#include "buffer/reuse_cache.hpp"
#include "session/session.hpp"

namespace tensorheap::detail {

/// The buffers that one session holds. For any thread.
///
/// A buffer that only this client has seen goes to its ReuseCache when it is released, and is
/// allocated again without a call. Any other goes back to the daemon, which decides whether it is
/// reused (daemon/ledger/reuse.hpp); the client only keeps it mapped meanwhile.
class BufferTable : public std::enable_shared_from_this<BufferTable> {
 public:
  BufferTable(std::shared_ptr<Session> session, std::uint64_t cache_bytes)
      : session_(std::move(session)), cache_(session_->page(), cache_bytes), holds_(cache_bytes) {}

  /// Code::closed after close(). It also empties the caches, if the daemon has asked for that.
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

  /// As MappedBuffer::lendable_copy(), and the buffer will not be reused. It makes a call if the
  /// memory is a memfd of a daemon that runs as another user.
  [[nodiscard]] static Result<std::shared_ptr<MappedBuffer>> lendable_copy(const Buffer& buffer);

 private:
  /// A decoded BufferReply, with its fds.
  struct Grant;

  /// What is to become of a buffer whose handle goes, if it is clean.
  enum class Fate { reuse, free };

  // buffer_table.cpp: getting buffers.
  [[nodiscard]] static Result<Grant> read_grant(Result<Packet> reply);
  /// Makes `call`, which may open an existing buffer: number `expected`, or any if that is 0.
  [[nodiscard]] Result<Buffer> open_with(Session& session, std::uint64_t expected,
                                         const std::function<Result<Packet>()>& call);
  [[nodiscard]] Result<Buffer> adopt(Session& session, Grant grant,
                                     std::shared_ptr<HeldBuffer> held);
  /// The mapping that was kept from the buffer's last use, or else a new one.
  [[nodiscard]] Result<std::shared_ptr<MappedBuffer>> map(Grant& grant);

  // buffer_table_release.cpp: letting go of them. These need `mutex_`.
  void remove_handle(HeldBuffer& held, Fate fate);
  /// Nothing in this process can see `mapped` any more, unless it is exposed.
  void leave(std::shared_ptr<MappedBuffer> mapped, std::optional<std::uint32_t> keep_at);
  void send_notices();
  void trim_if_requested();
  void drop_cache();
  void drop_all();

  std::mutex mutex_;
  /// Null once closed. The cache writes to its page, and is empty from then on.
  std::shared_ptr<Session> session_;
  ReuseCache cache_;
  Holds holds_;
  /// As last seen in the page.
  std::uint32_t trim_ = 0;
  std::uint32_t unmap_ = 0;
};

}  // namespace tensorheap::detail
