#include "os/unix_socket.hpp"

#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "error/fail.hpp"

namespace tensorheap {
namespace {

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(max_packet_fds * sizeof(int))> bytes;
};

/// Calls bind or connect. A path too long for sockaddr_un is reached through its directory's fd.
template <typename Call>
int with_address(const std::string& dir, const char* name, Call call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string path = concat(dir, '/', name);
  UniqueFd directory;
  if (path.size() >= sizeof address.sun_path) {
    directory.reset(open(dir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!directory) return -1;
    path = concat("/proc/self/fd/", directory.get(), '/', name);
  }
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return call(reinterpret_cast<const sockaddr*>(&address), socklen_t{sizeof address});
}

Result<UniqueFd> open_socket(int type) {
  UniqueFd fd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd) return fail_errno("cannot open a socket");
  return fd;
}

std::vector<UniqueFd> take_fds(msghdr& message) {
  std::vector<UniqueFd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part != nullptr;
       part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; at < part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return fds;
}

/// As recvmsg(). The bytes go to `room`, and the fds to `packet`.
ssize_t read_into(int socket, std::span<char> room, int flags, Packet& packet) {
  while (true) {
    iovec data{room.data(), room.size()};
    ControlBuffer control;
    msghdr message{.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control.bytes.data(),
                   .msg_controllen = control.bytes.size()};
    const ssize_t size = recvmsg(socket, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    // A peer that died with packets unread is reported once, ahead of what it had sent.
    if (size < 0 && errno == ECONNRESET) continue;
    if (size < 0) return size;
    packet.fds = take_fds(message);
    packet.truncated = (message.msg_flags & MSG_CTRUNC) != 0;
    return size;
  }
}

}  // namespace

Result<UniqueFd> connect_socket(const std::string& dir, const char* name, int type) {
  TH_ASSIGN(UniqueFd fd, open_socket(type));
  const auto dial = [&](const sockaddr* address, socklen_t size) {
    return connect(fd.get(), address, size);
  };
  if (with_address(dir, name, dial) == 0) return fd;
  if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN || errno == ENOTDIR) {
    return fail(Code::no_daemon, "no daemon answers in ", printable(dir));
  }
  return fail_errno("cannot connect to ", printable(dir), '/', name);
}

Result<UniqueFd> listen_socket(const std::string& dir, const char* name, int type) {
  TH_ASSIGN(UniqueFd fd, open_socket(type));
  // Renamed into place, so that nobody finds it before it listens and has its mode.
  const std::string draft_name = concat(name, ".new");
  const std::string draft = concat(dir, '/', draft_name);
  const auto attach = [&](const sockaddr* address, socklen_t size) {
    return bind(fd.get(), address, size);
  };
  unlink(draft.c_str());
  if (with_address(dir, draft_name.c_str(), attach) != 0 || chmod(draft.c_str(), 0666) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0 ||
      rename(draft.c_str(), concat(dir, '/', name).c_str()) != 0) {
    return fail_errno("cannot listen on ", printable(dir), '/', name);
  }
  return fd;
}

Result<std::pair<UniqueFd, UniqueFd>> packet_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return fail_errno("cannot create a socket pair");
  }
  return std::pair(UniqueFd(ends[0]), UniqueFd(ends[1]));
}

Result<bool> send_packet(int socket, std::string_view bytes, std::span<const int> fds) {
  if (fds.size() > max_packet_fds) return fail(Code::too_large, "too many fds for one packet");
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    std::memset(message.msg_control, 0, message.msg_controllen);
    cmsghdr* part = CMSG_FIRSTHDR(&message);
    part->cmsg_len = CMSG_LEN(fds.size_bytes());
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(part), fds.data(), fds.size_bytes());
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN) return false;
  if (errno == EPIPE || errno == ECONNRESET || errno == ECONNREFUSED || errno == ENOTCONN) {
    return fail(Code::closed, "the peer is gone");
  }
  return fail_errno("cannot send on a socket");
}

Result<bool> send_packet(int socket, std::string_view bytes, const std::vector<UniqueFd>& fds) {
  std::vector<int> numbers;
  numbers.reserve(fds.size());
  for (const UniqueFd& fd : fds) numbers.push_back(fd.get());
  return send_packet(socket, bytes, numbers);
}

Result<std::optional<Packet>> peek_what_fits(int socket, std::size_t max_bytes) {
  Packet packet;
  packet.bytes.resize(std::min<std::size_t>(512, max_bytes));
  while (true) {
    const ssize_t size = read_into(socket, packet.bytes, MSG_PEEK | MSG_TRUNC, packet);
    if (size < 0 && errno == EAGAIN) return std::nullopt;
    if (size < 0) return fail_errno("cannot read from a socket");
    if (size == 0) return fail(Code::closed, "the peer is gone");
    if (std::cmp_greater(size, max_bytes)) {
      return fail(Code::too_large, "a packet has ", size, " bytes; the limit is ", max_bytes);
    }
    const bool whole = std::cmp_less_equal(size, packet.bytes.size());
    packet.bytes.resize(size);
    if (whole) return packet;
    packet.fds.clear();
  }
}

Result<std::optional<Packet>> peek_packet(int socket, std::size_t max_bytes) {
  auto packet = peek_what_fits(socket, max_bytes);
  if (packet && *packet && (*packet)->truncated) {
    return fail_with_errno(EMFILE, "cannot receive descriptors");
  }
  return packet;
}

bool discard_packet(int socket) {
  char byte = 0;
  while (true) {
    const ssize_t size = recv(socket, &byte, 1, MSG_DONTWAIT);
    if (size >= 0 || errno != ECONNRESET) return size > 0;
  }
}

std::optional<Packet> take_packet(int socket, std::span<char> room) {
  Packet packet;
  const ssize_t size = read_into(socket, room, 0, packet);
  if (size <= 0) return std::nullopt;
  packet.bytes.assign(room.data(), size);
  return packet;
}

Result<std::optional<Packet>> receive_packet(int socket, std::size_t max_bytes) {
  auto packet = peek_packet(socket, max_bytes);
  if (packet && *packet) discard_packet(socket);
  return packet;
}

bool all_read(int socket) {
  int unread = 0;
  return ioctl(socket, SIOCOUTQ, &unread) == 0 && unread == 0;
}

bool hung_up(int socket) {
  pollfd one{socket, POLLRDHUP, 0};
  return poll(&one, 1, 0) > 0;
}

}  // namespace tensorheap
