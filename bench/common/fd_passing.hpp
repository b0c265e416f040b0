// Passing a descriptor by hand, for the floors.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "common/measure.hpp"

namespace tensorheap::bench {

/// Eight bytes and one descriptor.
struct FdMessage {
  std::uint64_t word = 0;
  iovec data{&word, sizeof word};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};

  cmsghdr* rights() { return reinterpret_cast<cmsghdr*>(control.data()); }
};

inline std::array<UniqueFd, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) != 0) die("cannot create a socket pair");
  return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

inline void send_fd(int socket, int fd) {
  FdMessage message;
  message.rights()->cmsg_len = CMSG_LEN(sizeof fd);
  message.rights()->cmsg_level = SOL_SOCKET;
  message.rights()->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(message.rights()), &fd, sizeof fd);
  if (sendmsg(socket, &message.header, 0) < 0) die("cannot send a descriptor");
}

inline UniqueFd receive_fd(int socket) {
  FdMessage message;
  if (recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC) <= 0) die("no descriptor came");
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(message.rights()), sizeof fd);
  return UniqueFd(fd);
}

}  // namespace tensorheap::bench
