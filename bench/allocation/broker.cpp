#include "allocation/broker.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/fd_passing.hpp"

namespace tensorheap::bench {
namespace {

[[noreturn]] void serve(int socket) {
  std::uint64_t size = 0;
  while (recv(socket, &size, sizeof size, 0) > 0) send_fd(socket, fresh_memfd(size).get());
  _exit(0);
}

}  // namespace

UniqueFd fresh_memfd(std::uint64_t size) {
  UniqueFd fd(memfd_create("bench", MFD_CLOEXEC));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(size)) != 0) die("cannot create a memfd");
  return fd;
}

Broker::Broker(int cpu) {
  auto [ours, theirs] = socket_pair();
  socket_ = std::move(ours);
  pid_ = fork_helper();
  if (pid_ != 0) return;
  socket_.reset();
  if (cpu >= 0) pin_to(cpu);
  serve(theirs.get());
}

Broker::~Broker() {
  // Not by closing it, since a later child may have a copy.
  shutdown(socket_.get(), SHUT_RDWR);
  waitpid(pid_, nullptr, 0);
}

UniqueFd Broker::allocate(std::uint64_t size) const {
  if (send(socket_.get(), &size, sizeof size, 0) < 0) die("the broker has gone");
  return receive_fd(socket_.get());
}

}  // namespace tensorheap::bench
