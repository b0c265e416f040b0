// What the kernel says of the other end of a socket.
#pragma once

#include "ledger/state.pb.h"
#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::daemon {

[[nodiscard]] Result<state::Credentials> peer_credentials(int socket);
/// Empty if the kernel is too old, or the process is in a pid namespace that we cannot see.
[[nodiscard]] UniqueFd peer_pidfd(int socket, pid_t pid);
[[nodiscard]] std::string program_name(pid_t pid);

}  // namespace tensorheap::daemon
