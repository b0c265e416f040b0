#include "allocation/broker.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstring>

#include "common/measure.hpp"

namespace tensorheap::bench {
namespace {

/// One byte and one descriptor.
struct FdMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};

  cmsghdr* rights() { return reinterpret_cast<cmsghdr*>(control.data()); }
};

[[noreturn]] void serve(int socket) {
  std::uint64_t size = 0;
  while (recv(socket, &size, sizeof size, 0) > 0) {
    const UniqueFd memory = fresh_memfd(size);
    const int fd = memory.get();
    FdMessage message;
    message.rights()->cmsg_len = CMSG_LEN(sizeof fd);
    message.rights()->cmsg_level = SOL_SOCKET;
    message.rights()->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(message.rights()), &fd, sizeof fd);
    if (sendmsg(socket, &message.header, 0) < 0) die("the broker cannot send");
  }
  _exit(0);
}

}  // namespace

UniqueFd fresh_memfd(std::uint64_t size) {
  UniqueFd fd(memfd_create("bench", MFD_CLOEXEC));
  if (!fd || ftruncate(fd.get(), static_cast<off_t>(size)) != 0) die("cannot create a memfd");
  return fd;
}

Broker::Broker(int cpu) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) die("cannot create a socket pair");
  socket_.reset(ends[0]);
  const UniqueFd theirs(ends[1]);
  pid_ = fork_helper();
  if (pid_ != 0) return;
  socket_.reset();
  if (cpu >= 0) pin_to(cpu);
  serve(theirs.get());
}

Broker::~Broker() {
  socket_.reset();
  waitpid(pid_, nullptr, 0);
}

UniqueFd Broker::allocate(std::uint64_t size) const {
  FdMessage message;
  if (send(socket_.get(), &size, sizeof size, 0) < 0 ||
      recvmsg(socket_.get(), &message.header, MSG_CMSG_CLOEXEC) <= 0) {
    die("the broker does not answer");
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(message.rights()), sizeof fd);
  return UniqueFd(fd);
}

}  // namespace tensorheap::bench
