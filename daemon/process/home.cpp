#include "process/home.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <filesystem>
#include <fstream>

#include "error/fail.hpp"
#include "os/runtime_dir.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {

Result<std::string> choose_runtime_dir(const std::string& chosen) {
  std::vector<std::string> reasons;
  for (const std::string& dir : runtime_dirs(chosen)) {
    std::error_code error;
    std::filesystem::create_directories(dir, error);
    if (!error && access(dir.c_str(), W_OK) == 0) return dir;
    reasons.push_back(error ? concat(printable(dir), ": ", error.message())
                            : fail_errno(printable(dir)).value().message);
  }
  return fail(Code::permission_denied, "cannot use a runtime directory (", join(reasons, "; "),
              "). Name one with --dir");
}

Result<UniqueFd> claim_runtime_dir(const std::string& dir, NamedFds& fds) {
  UniqueFd lock(
      open((dir + "/tensorheapd.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) return fail_errno("cannot lock ", printable(dir));
  // A daemon that systemd has given its sockets holds no lock.
  ucred listener{};
  socklen_t size = sizeof listener;
  const auto live = connect_socket(dir, api_socket_name, SOCK_STREAM);
  if (live) getsockopt(live->get(), SOL_SOCKET, SO_PEERCRED, &listener, &size);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 || listener.pid == 1) {
    std::string pid;
    std::ifstream(concat(dir, '/', pid_file_name)) >> pid;
    return fail(Code::busy, "a daemon is already running in ", printable(dir),
                pid.empty() ? "" : concat(" (pid ", printable(pid), ')'),
                ". Stop it, or choose another directory with --dir");
  }
  unlink(concat(dir, '/', pid_file_name).c_str());
  TH_ASSIGN(fds[api_fd_name], listen_socket(dir, api_socket_name, SOCK_STREAM));
  TH_ASSIGN(fds[fd_fd_name], listen_socket(dir, fd_socket_name, SOCK_SEQPACKET));
  return lock;
}

void leave_runtime_dir(const std::string& dir) {
  for (const char* name : {fd_socket_name, api_socket_name, pid_file_name}) {
    unlink(concat(dir, '/', name).c_str());
  }
}

Result<> write_pid_file(const std::string& dir) {
  const std::string path = concat(dir, '/', pid_file_name);
  const std::string draft = path + ".new";
  const std::string text = concat(getpid(), '\n');
  const UniqueFd file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644));
  if (!file || write(file.get(), text.data(), text.size()) < 0 ||
      rename(draft.c_str(), path.c_str()) != 0) {
    return fail_errno("cannot write ", printable(path));
  }
  return {};
}

}  // namespace tensorheap::daemon
