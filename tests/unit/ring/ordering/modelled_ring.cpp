// base/link/ring.cpp as it is, but with its futex calls in the model.
#include "modelled_ring.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "os/deadline.hpp"
#include "os/unix_socket.hpp"

namespace {

long modelled_syscall(long number, ...) {
  namespace model = tensorheap::model;
  va_list arguments;
  va_start(arguments, number);
  const void* address = va_arg(arguments, const void*);
  if (number == SYS_futex_waitv) {
    std::array<model::Awaited, 2> words;
    const std::span given(static_cast<const futex_waitv*>(address), va_arg(arguments, std::size_t));
    for (std::size_t index = 0; index < given.size(); ++index) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel's struct has it as a number.
      words.at(index) = {reinterpret_cast<const void*>(given[index].uaddr), given[index].val};
    }
    model::futex_wait(std::span(words).first(given.size()));
  } else if (va_arg(arguments, int) == FUTEX_WAIT) {
    model::futex_wait(std::array{model::Awaited{address, va_arg(arguments, std::uint32_t)}});
  } else {
    model::futex_wake(address);
  }
  va_end(arguments);
  return 0;
}

}  // namespace

#define syscall modelled_syscall
#include "link/ring.cpp"
