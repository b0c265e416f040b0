#include "stream/event_loop_fd.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>

#include "error/fail.hpp"

namespace tensorheap::detail {

Result<std::unique_ptr<EventLoopFd>> EventLoopFd::open(Waiters& waiters, std::uint64_t endpoint) {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) return fail_errno("cannot make a descriptor to wait on");
  TH_ASSIGN(auto wake_fd, waiters.enter(endpoint, true));
  return std::make_unique<EventLoopFd>(std::move(epoll), std::move(wake_fd));
}

EventLoopFd::EventLoopFd(UniqueFd epoll, std::shared_ptr<WakeFd> wake_fd)
    : epoll_(std::move(epoll)), wake_fd_(std::move(wake_fd)) {
  add(wake_fd_->fd(), POLLIN);
}

bool EventLoopFd::add(int fd, short events) {
  // Edge-triggered, so that a source which stays readable cannot keep the set readable.
  epoll_event event{.events = static_cast<std::uint32_t>(events) | EPOLLET};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

void EventLoopFd::clear() {
  constexpr int batch = 64;
  std::array<epoll_event, batch> events;
  while (epoll_wait(epoll_.get(), events.data(), batch, 0) == batch) {
  }
  wake_fd_->clear();
}

void EventLoopFd::watch(WatchList list) {
  std::ranges::sort(list.sources);
  const auto stays = [](const WatchList::Source& source, const auto& others) {
    return source.identity != 0 && std::ranges::binary_search(others, source);
  };
  for (const auto& source : watched_) {
    if (!stays(source, list.sources)) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, source.fd, nullptr);
  }
  for (auto& source : list.sources) {
    if (stays(source, watched_) || add(source.fd, source.events)) continue;
    source.identity = 0;
    list.look_again_in(descriptor_retry);
  }
  watched_ = std::move(list.sources);
  std::ranges::sort(watched_);
  // Waking too often is better than never.
  if (!set_timer(list.timer)) wake_fd_->set();
}

bool EventLoopFd::set_timer(Timeout time) {
  if (!std::exchange(timer_runs_, time != forever) && time == forever) return true;
  if (!timer_) {
    timer_.reset(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (!timer_ || !add(timer_.get(), POLLIN)) return time == forever;
  }
  // All zeros would stop it.
  const itimerspec when{.it_value =
                            to_timespec(time == forever ? Timeout(0) : std::max(time, Timeout(1)))};
  return timerfd_settime(timer_.get(), 0, &when, nullptr) == 0;
}

}  // namespace tensorheap::detail
