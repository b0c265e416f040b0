// How one thread of a client wakes another, or the user's event loop.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::detail {

/// An eventfd for one waiter, which clears it, then looks at everything, then sleeps on it.
class WakeFd {
 public:
  [[nodiscard]] static Result<std::shared_ptr<WakeFd>> open();
  explicit WakeFd(UniqueFd event) : event_(std::move(event)) {}

  [[nodiscard]] int fd() const { return event_.get(); }
  [[nodiscard]] bool is_set() const { return set_; }
  /// From any thread.
  void set();
  void clear();

  /// What it waits for: one endpoint, and if `tied` the client's forwarding publishers as well.
  std::atomic<std::uint64_t> endpoint = 0;
  std::atomic<bool> tied = false;
  /// It is behind an endpoint's fd(), and is no sleeping thread's.
  bool for_event_loop = false;

 private:
  UniqueFd event_;
  /// Keeps `set_` in step with the eventfd, which spares most system calls.
  std::mutex mutex_;
  std::atomic<bool> set_ = false;
};

/// All who wait in one session. For any thread.
class Waiters {
 public:
  /// For a thread that is about to sleep. It must be given to leave().
  [[nodiscard]] Result<std::shared_ptr<WakeFd>> enter(std::uint64_t endpoint, bool for_event_loop);
  void leave(const std::shared_ptr<WakeFd>& waiter);

  /// Wakes those who wait for `endpoint`, and with `tied_too` those who serve forwarded frames.
  void wake(std::uint64_t endpoint, bool tied_too, const WakeFd* except = nullptr);
  void wake_threads(std::uint64_t endpoint);
  void wake_all();

 private:
  template <typename Predicate>
  void wake_if(Predicate concerned);

  std::mutex mutex_;
  std::vector<std::shared_ptr<WakeFd>> waiting_;
  /// Kept for the next thread that sleeps.
  std::vector<std::shared_ptr<WakeFd>> unused_;
};

}  // namespace tensorheap::detail
