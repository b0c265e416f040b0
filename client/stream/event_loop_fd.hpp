#pragma once

#include "session/fd_budget.hpp"
#include "session/wake_fd.hpp"
#include "stream/watch_list.hpp"

namespace tensorheap::detail {

/// The descriptor that an endpoint gives to the user's event loop: an epoll set. It is readable
/// while its WakeFd is set, and from an event on anything that it watches until clear().
class EventLoopFd {
 public:
  [[nodiscard]] static Result<std::unique_ptr<EventLoopFd>> open(Waiters& waiters,
                                                                 std::uint64_t endpoint);
  EventLoopFd(UniqueFd epoll, std::shared_ptr<WakeFd> wake_fd);

  [[nodiscard]] int fd() const { return epoll_.get(); }
  [[nodiscard]] const std::shared_ptr<WakeFd>& wake_fd() const { return wake_fd_; }

  void clear();
  /// Watches just these from now on.
  void watch(WatchList list);

 private:
  bool add(int fd, short events);
  bool set_timer(Timeout time);

  UniqueFd epoll_;
  std::shared_ptr<WakeFd> wake_fd_;
  StreamFds counted_{2};
  /// Opened when it is first needed.
  UniqueFd timer_;
  bool timer_runs_ = false;
  /// Sorted.
  std::vector<WatchList::Source> watched_;
};

}  // namespace tensorheap::detail
