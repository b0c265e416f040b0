#pragma once

#include <sys/socket.h>

#include <vector>

#include "tensorheap/unique_fd.hpp"

namespace tensorheap::daemon {

/// For descriptors from a client. The last close of a lingering socket would block the daemon for
/// as long as its sender chose.
inline void stop_lingering(const std::vector<UniqueFd>& fds) {
  const linger off{};
  for (const UniqueFd& fd : fds) setsockopt(fd.get(), SOL_SOCKET, SO_LINGER, &off, sizeof off);
}

}  // namespace tensorheap::daemon
