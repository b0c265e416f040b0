#pragma once

#include <functional>
#include <list>
#include <map>
#include <set>

#include "buffer/reuse_cache.hpp"
#include "session/session.hpp"

namespace tensorheap::detail {

/// The buffers that one session holds. The daemon counts one hold for each client and buffer, so
/// this counts the handles, and sends a release when the last one goes. For any thread.
///
/// A release does not wait for calls, so it can overtake or follow one that opens the same buffer,
/// and would then cancel the new hold. Hence a release is put off while a call is known to be
/// opening that very buffer; and a call that learns only from its reply which buffer it opened is
/// repeated if that one was released meanwhile.
class BufferTable : public std::enable_shared_from_this<BufferTable> {
 public:
  BufferTable(std::shared_ptr<Session> session, std::uint64_t cache_bytes)
      : session_(std::move(session)), cache_(session_->page(), cache_bytes) {}

  /// Code::closed after close(). It also empties the cache, if the daemon has asked for that.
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

  /// As MappedBuffer::lendable_copy(), and the cache will not reuse the buffer. It makes a call if
  /// the memory is a memfd of a daemon that runs as another user.
  [[nodiscard]] static Result<std::shared_ptr<MappedBuffer>> lendable_copy(const Buffer& buffer);

 private:
  /// A decoded BufferReply, with its fds.
  struct Grant;

  /// A call in progress that may return a buffer which this client already holds.
  struct PendingOpen {
    /// The number of that buffer; 0 while it is not known.
    std::uint64_t buffer = 0;
    /// The buffers whose releases were sent during the call.
    std::vector<std::uint64_t> released;
  };

  [[nodiscard]] static Result<Grant> read_grant(Result<Packet> reply);
  /// Makes `call`, which may open an existing buffer: number `expected`, or any if that is 0.
  [[nodiscard]] Result<Buffer> open_with(Session& session, std::uint64_t expected,
                                         const std::function<Result<Packet>()>& call);
  /// Notes that the call returned buffer `number`. False if a release may have ended that hold.
  [[nodiscard]] bool confirm_hold(PendingOpen& pending, std::uint64_t number);
  [[nodiscard]] Result<Buffer> adopt(Session& session, Grant grant,
                                     std::shared_ptr<HeldBuffer> held);

  // These need `mutex_`.
  void remove_handle(HeldBuffer& held);
  void send_releases();
  void trim_if_requested();
  void drop_cache();
  void drop_all();

  std::mutex mutex_;
  /// Null once closed. The cache writes to its page, and is empty from then on.
  std::shared_ptr<Session> session_;
  ReuseCache cache_;
  /// By buffer number: its handles, cached ones included.
  std::map<std::uint64_t, std::set<HeldBuffer*>> handles_;
  std::list<PendingOpen> pending_opens_;
  /// Buffers without a handle, whose releases have not been sent yet.
  std::vector<std::uint64_t> to_release_;
};

}  // namespace tensorheap::detail
