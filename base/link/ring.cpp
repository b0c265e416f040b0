#include "link/ring.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "os/deadline.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap {

bool wake_subscriber(abi::Link& link) {
  // An exchange and not a compare-and-swap loop, which the other side could keep going for ever.
  const std::uint32_t next = (link.wake.load() / abi::wake_step + 1) * abi::wake_step;
  const std::uint32_t asked = link.wake.exchange(next);
  if ((asked & abi::wake_by_futex) != 0) syscall(SYS_futex, &link.wake, FUTEX_WAKE, INT_MAX);
  return (asked & abi::wake_by_socket) != 0;
}

void wake_futex_sleepers(abi::Link& link) {
  if ((link.wake.fetch_add(abi::wake_step) & abi::wake_by_futex) != 0) {
    syscall(SYS_futex, &link.wake, FUTEX_WAKE, INT_MAX);
  }
}

void sleep_on_link(abi::Link& link, std::uint32_t armed, Timeout timeout) {
  // This call takes two longs, even where libc's timespec has 64-bit seconds. Callers sleep again.
  const timespec time = to_timespec(std::min<Timeout>(timeout, std::chrono::seconds(INT_MAX)));
  const std::array<long, 2> kernel_time = {static_cast<long>(time.tv_sec), time.tv_nsec};
  syscall(SYS_futex, &link.wake, FUTEX_WAIT, armed,
          timeout == forever ? nullptr : kernel_time.data());
  // The waker has taken this line, and the caller needs it right after the frame's.
  __builtin_prefetch(&link.wake);
}

// Android kills a process for a system call that it does not know.
#if defined(SYS_futex_waitv) && !defined(__ANDROID__)

bool can_sleep_on_links(std::size_t count) {
  static const bool known =
      syscall(SYS_futex_waitv, nullptr, 0, 0, nullptr, 0) < 0 && errno == EINVAL;
  return known && count <= FUTEX_WAITV_MAX;
}

void sleep_on_links(std::span<const ArmedLink> links, Timeout timeout) {
  std::array<futex_waitv, FUTEX_WAITV_MAX> words;
  std::ranges::transform(links, words.begin(), [](const ArmedLink& one) {
    return futex_waitv{one.armed, reinterpret_cast<std::uintptr_t>(&one.link->wake), FUTEX_32, 0};
  });
  const timespec end = to_timespec(Timeout(monotonic_ns()) + timeout);
  const std::array<std::int64_t, 2> kernel_time = {end.tv_sec, end.tv_nsec};
  syscall(SYS_futex_waitv, words.data(), links.size(), 0, kernel_time.data(), CLOCK_MONOTONIC);
}

#else

bool can_sleep_on_links(std::size_t /*count*/) { return false; }
void sleep_on_links(std::span<const ArmedLink> /*links*/, Timeout /*timeout*/) {}

#endif

void ping(int socket) { std::ignore = send_packet(socket, ping_packet); }

}  // namespace tensorheap
