// The runtime directory, from the daemon's side.
#pragma once

#include "persistence/fd_store.hpp"

namespace tensorheap::daemon {

/// What the listening sockets are called among inherited descriptors.
inline constexpr const char* api_fd_name = "api";
inline constexpr const char* fd_fd_name = "fd";

/// The first of runtime_dirs() that exists or can be made, and that we may write to.
[[nodiscard]] Result<std::string> choose_runtime_dir(const std::string& chosen);

/// A runtime directory, which is ours for as long as this lives. Someone may remove it all the
/// same, and start another daemon under its name.
class RuntimeDirClaim {
 public:
  /// Refuses if a daemon lives in `dir`; otherwise replaces any stale sockets, and adds the new
  /// ones to `fds`.
  [[nodiscard]] static Result<RuntimeDirClaim> make(const std::string& dir, NamedFds& fds);

  /// Removes our sockets and pid file, and leaves those of a successor alone.
  void clean_up() const;

 private:
  std::string dir_;
  UniqueFd lock_;
  /// The sockets' files. While they are open, no other file can get their inode numbers.
  UniqueFd api_file_;
  UniqueFd fd_file_;
};

/// Refuses if the socket in `dir` has become another daemon's, and is no longer `api_listener`.
[[nodiscard]] Result<> write_pid_file(const std::string& dir, int api_listener);

}  // namespace tensorheap::daemon
