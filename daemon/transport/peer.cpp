#include "transport/peer.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <fstream>
#include <optional>

#include "error/fail.hpp"

namespace tensorheap::daemon {

namespace {

/// The id that the kernel reports for all who have none in our user namespace, if there can be any.
std::optional<std::uint32_t> id_of_the_unmapped() {
  std::ifstream map("/proc/self/uid_map");
  std::uint64_t inside = 0;
  std::uint64_t outside = 0;
  std::uint64_t count = 0;
  if (!(map >> inside >> outside >> count) || count == UINT32_MAX) return std::nullopt;
  std::uint32_t id = 65534;
  std::ifstream("/proc/sys/kernel/overflowuid") >> id;
  return id;
}

}  // namespace

Result<state::Credentials> peer_credentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return fail_errno("cannot identify a client");
  }
  static const auto unmapped_uid = id_of_the_unmapped();
  if (peer.uid == unmapped_uid) {
    return fail(Code::permission_denied,
                "this user has no uid in the daemon's user namespace, so the daemon cannot tell it "
                "from others. Map it, or run the daemon outside the namespace");
  }
  state::Credentials credentials;
  credentials.set_pid(peer.pid);
  credentials.set_uid(peer.uid);
  credentials.add_groups(peer.gid);
  // The first call only learns the size.
  size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (!groups.empty() && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0) {
    credentials.mutable_groups()->Add(groups.begin(), groups.end());
  }
  return credentials;
}

UniqueFd peer_pidfd(int socket, pid_t pid) {
  // From Linux 6.5, and in no older header. Unlike pidfd_open, it cannot be fooled by a reused pid.
  constexpr int so_peerpidfd = 77;
  int fd = -1;
  socklen_t size = sizeof fd;
  if (getsockopt(socket, SOL_SOCKET, so_peerpidfd, &fd, &size) == 0) return UniqueFd(fd);
  return UniqueFd(pid > 0 ? static_cast<int>(syscall(SYS_pidfd_open, pid, 0)) : -1);
}

std::string program_name(pid_t pid) {
  std::string name;
  std::getline(std::ifstream(concat("/proc/", pid, "/comm")), name);
  return name.empty() ? "unnamed" : printable(name);
}

}  // namespace tensorheap::daemon
