#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "buffer/fork_watch.hpp"
#include "memory/mapping.hpp"
#include "os/fork_guard.hpp"
#include "session/wire.hpp"
#include "tensorheap/memory_handle.hpp"

namespace tensorheap::detail {

/// One buffer's memory in this process: its fds, its mapping once there is one, and its open
/// scopes.
class MappedBuffer : public std::enable_shared_from_this<MappedBuffer> {
 public:
  struct Options {
    bool writable = false;
    /// Its pages are committed, and about to be written.
    bool populate = false;
    /// revoke() may be called.
    bool revocable = false;
  };

  /// Takes `description.fd_count` fds from the front of `fds`, and checks them against it.
  [[nodiscard]] static Result<Memory> take_memory(const Description& description,
                                                  std::span<UniqueFd>& fds);
  /// The part of that check which needs no fds.
  [[nodiscard]] static Result<> check(const Description& description);
  MappedBuffer(Description description, Memory memory, const Options& options);
  MappedBuffer(const MappedBuffer&) = delete;
  MappedBuffer& operator=(const MappedBuffer&) = delete;

  const ForkGuard fork_guard;
  /// Someone outside this library may have its fd or a pointer to it, so it must not be reused.
  std::atomic<bool> exposed = false;
  /// Its publisher will not send it again.
  std::atomic<bool> retired = false;

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] const std::vector<PlaneGeometry>& planes() const { return planes_; }
  [[nodiscard]] const Memory& memory() const { return memory_; }
  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] bool revoked() const { return revoked_; }
  /// For prefetching. Null until it is mapped, and for memory that a device may be using.
  [[nodiscard]] const void* first_line() const {
    return bracketed_ ? nullptr : address_.load(std::memory_order_relaxed);
  }
  /// How many descriptors it keeps open.
  [[nodiscard]] std::uint32_t open_fds() const {
    return static_cast<std::uint32_t>(memory_.segments().size() + lendable_.segments().size());
  }
  /// Appends the fds to pass to a subscriber. See Memory::lend_fds().
  [[nodiscard]] Result<> lend_fds(std::vector<int>& fds, std::vector<UniqueFd>& owned) const;

  // Sizes that vary. description() has the actual ones. None of these allocates, unless it fails.

  /// The layout with its bounds, which is how the buffer is described to a peer.
  [[nodiscard]] const Layout& bounds() const { return description_.bounds(); }
  [[nodiscard]] bool varies() const { return !lengths_.empty(); }
  /// The actual value of each size that varies, in the layout's order.
  [[nodiscard]] std::span<const std::uint64_t> lengths() const { return lengths_; }
  /// For lengths from a peer. Code::protocol, and no change, if they are not within the bounds.
  [[nodiscard]] Result<> set_lengths(std::span<const std::uint64_t> lengths);
  /// Makes it as large as it can be.
  void reset_lengths() {
    if (varies()) std::ignore = set_lengths(largest_lengths_);
  }

  /// The same memory for reading only, at the same lengths. It outlasts revoke(). For a Buffer,
  /// use BufferTable::lendable_copy().
  [[nodiscard]] Result<std::shared_ptr<MappedBuffer>> lendable_copy() const;

  // Only for a buffer that nobody else can reach.
  void describe(Description description);
  void set_id(std::string id) { description_.id = std::move(id); }
  /// The same memory as readers get it. It is kept only if the kind has a read-only form.
  void set_lendable(Memory memory);

  /// A scope that keeps the buffer alive through `owner`, or else through a new reference to
  /// `loan`.
  [[nodiscard]] Result<Scope> begin(bool write, std::shared_ptr<MappedBuffer> owner,
                                    Loan* loan = nullptr);
  /// The usual case of begin(), for an empty `scope`: a stream's buffer that is mapped already and
  /// needs no sync. False, and nothing done, in any other. Filling the caller's view in place
  /// spares a tenth of a hand-off.
  [[nodiscard]] bool begin_plain(Scope& scope, bool write, Loan* loan = nullptr);
  /// Ends one scope's CPU access. A failure is kept for end_all() to report.
  void end(std::uint64_t ticket);
  /// Ends all CPU access, before the memory is handed on. Fails if that fails, or if an end() has
  /// failed since the last call: others might then not see what was written. The next call tries
  /// the failed ends again.
  [[nodiscard]] Result<> end_all() {
    if (bracketed_) return end_open_scopes();
    return {};
  }
  /// A scope that only keeps the buffer alive, as begin() does.
  [[nodiscard]] Result<Scope> begin_for_device(std::shared_ptr<MappedBuffer> owner,
                                               Loan* loan = nullptr);
  /// See Attachment::finish_work(). It may wait, so the caller holds no lock.
  [[nodiscard]] Result<> finish_work() {
    if (queues_work_.load(std::memory_order_relaxed)) return finish_queued_work();
    return {};
  }
  /// A scope with an owner has gone.
  void leave_view();
  /// Whether a view is alive, or it is pinned. Only for one that is `revocable`, as are these two.
  [[nodiscard]] bool in_sight() const;
  /// Its handle has gone, and with it the right to use what pin() let out.
  void unpin();
  /// Has `then` called by the thread that ends the last view. False, and never, if none is alive.
  [[nodiscard]] bool after_last_view(std::function<void(MappedBuffer&)> then);

  /// Keeps the fds and the mapping for as long as the buffer lives, even if it is revoked.
  [[nodiscard]] Result<> pin();
  [[nodiscard]] Result<std::byte*> address();
  [[nodiscard]] Result<Attachment*> attachment(const void* key,
                                               const MemoryHandle::MakeAttachment& make);
  /// Has the kernel give `host` memory its pages now, on this process's account.
  [[nodiscard]] Result<> commit_pages() const { return memory_.commit_pages(); }
  void seal() { writable_ = false; }
  /// Fails every later use, and lets go of the memory once no view needs it.
  void revoke();

 private:
  struct OpenScope {
    std::uint64_t ticket = 0;
    bool write = false;
  };

  void update_planes();
  [[nodiscard]] Result<std::byte*> start_access(bool write, Scope& scope);
  /// Points the planes at where this lock has put them, and ends the scope's bytes before any gap.
  [[nodiscard]] Result<> follow_locked_planes(Scope& scope);
  [[nodiscard]] Result<> end_open_scopes();
  [[nodiscard]] Result<> finish_queued_work();
  // These need `mutex_`.
  void end_access(bool write);
  void drop_if_unused();
  /// Before any change in what is in sight.
  void note_forks();

  Description description_;
  std::vector<PlaneGeometry> planes_;
  std::vector<std::uint64_t> lengths_;
  std::vector<std::uint64_t> largest_lengths_;
  const Options options_;
  /// CPU access needs a call before it and after it.
  const bool bracketed_;
  std::atomic<bool> writable_;
  std::atomic<bool> revoked_ = false;
  std::atomic<bool> queues_work_ = false;
  std::atomic<std::byte*> address_ = nullptr;

  /// Recursive, because making an attachment uses the buffer.
  mutable std::recursive_mutex mutex_;
  Memory memory_;
  Memory lendable_;
  Mapping mapping_;
  /// After the memory and the mapping, so that they are destroyed first.
  std::vector<std::pair<const void*, std::unique_ptr<Attachment>>> attachments_;
  std::vector<OpenScope> open_scopes_;
  std::uint64_t last_ticket_ = 0;
  /// Ends of access that failed and are still owed, and the first failure not yet reported.
  std::size_t failed_reads_ = 0;
  std::size_t failed_writes_ = 0;
  Result<> unreported_;
  std::size_t views_ = 0;
  bool pinned_ = false;
  ForkWatch forks_;
  std::function<void(MappedBuffer&)> after_last_view_;
};

/// Whether the Buffer handle that has `mapped` can be used.
[[nodiscard]] Result<> check_buffer(const MappedBuffer* mapped);

/// Reads every page of a memfd into being, for a process that may not write to it.
void commit_by_reading(const Memory& memory);

}  // namespace tensorheap::detail
