#include "stream/waiting.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "error/fail.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::detail {

bool Spinner::look_at_clock() {
  // About what it costs to sleep and be woken.
  constexpr std::int64_t brief_ns = 30'000;
  constexpr std::int64_t between_checks_ns = 20'000'000;
  const std::int64_t now = monotonic_ns();
  if (started_ns_ == 0) started_ns_ = checked_ns_ = now;
  if (deadline_.passed()) return false;
  if (now - started_ns_ < brief_ns) return true;
  spins_ = for_ever_;
  // Where the other side shares this core, a pure spin would hold it off for a whole time slice.
  if (spins_) sched_yield();
  if (spins_ && now - checked_ns_ < between_checks_ns) return true;
  checked_ns_ = now;
  return false;
}

Result<bool> WakeFd::open() {
  if (epoll_) return false;
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (epoll) event_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll || !event_) return fail_errno("cannot make a descriptor to wait on");
  epoll_ = std::move(epoll);
  fd_ = epoll_.get();
  watch(event_.get());
  return true;
}

void WakeFd::watch(int source) const {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (fd_ >= 0) epoll_ctl(fd_, EPOLL_CTL_ADD, source, &event);
}

void WakeFd::forget(int source) const {
  if (fd_ >= 0) epoll_ctl(fd_, EPOLL_CTL_DEL, source, nullptr);
}

void WakeFd::ring() const {
  if (fd_ >= 0) eventfd_write(event_.get(), 1);
}

void WakeFd::clear() const {
  constexpr int batch = 64;
  std::array<epoll_event, batch> events;
  while (fd_ >= 0 && epoll_wait(fd_, events.data(), batch, 0) == batch) {
  }
}

void ping(int socket) { std::ignore = send_packet(socket, ping_packet); }

}  // namespace tensorheap::detail
