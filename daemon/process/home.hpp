// The runtime directory, from the daemon's side.
#pragma once

#include "persistence/fd_store.hpp"

namespace tensorheap::daemon {

/// What the listening sockets are called among inherited descriptors.
inline constexpr const char* api_fd_name = "api";
inline constexpr const char* fd_fd_name = "fd";

/// The first of runtime_dirs() that exists or can be made, and that we may write to.
[[nodiscard]] Result<std::string> choose_runtime_dir(const std::string& chosen);

/// Refuses if a daemon lives in `dir`; otherwise replaces any stale sockets, and adds the new ones
/// to `fds`. The directory is ours for as long as the result is open.
[[nodiscard]] Result<UniqueFd> claim_runtime_dir(const std::string& dir, NamedFds& fds);
void leave_runtime_dir(const std::string& dir);

[[nodiscard]] Result<> write_pid_file(const std::string& dir);

}  // namespace tensorheap::daemon
