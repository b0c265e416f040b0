#include "link/ring.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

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
  const timespec time = to_timespec(timeout);
  syscall(SYS_futex, &link.wake, FUTEX_WAIT, armed, timeout == forever ? nullptr : &time);
  // The waker has taken this line, and the caller needs it right after the frame's.
  __builtin_prefetch(&link.wake);
}

void ping(int socket) { std::ignore = send_packet(socket, ping_packet); }

}  // namespace tensorheap
