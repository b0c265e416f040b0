#include "process/home.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "error/fail.hpp"
#include "os/runtime_dir.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {
namespace {

/// For a listening socket, and for a connection to one, this is the process that began to listen.
pid_t listening_pid(int socket) {
  ucred listener{};
  socklen_t size = sizeof listener;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &listener, &size);
  return listener.pid;
}

std::optional<pid_t> listening_pid_in(const std::string& dir) {
  const auto live = connect_socket(dir, api_socket_name, SOCK_STREAM);
  return live ? std::optional(listening_pid(live->get())) : std::nullopt;
}

bool is_same_file(const std::string& path, const UniqueFd& file) {
  struct stat named{};
  struct stat opened{};
  return lstat(path.c_str(), &named) == 0 && fstat(file.get(), &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

}  // namespace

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

Result<RuntimeDirClaim> RuntimeDirClaim::make(const std::string& dir, NamedFds& fds) {
  UniqueFd lock(
      open((dir + "/tensorheapd.lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock) return fail_errno("cannot lock ", printable(dir));
  // A daemon that systemd has given its sockets holds no lock.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 || listening_pid_in(dir) == 1) {
    std::string pid;
    std::ifstream(concat(dir, '/', pid_file_name)) >> pid;
    return fail(Code::busy, "a daemon is already running in ", printable(dir),
                pid.empty() ? "" : concat(" (pid ", printable(pid), ')'),
                ". Stop it, or choose another directory with --dir");
  }
  unlink(concat(dir, '/', pid_file_name).c_str());
  TH_ASSIGN(fds[api_fd_name], listen_socket(dir, api_socket_name, SOCK_STREAM));
  TH_ASSIGN(fds[fd_fd_name], listen_socket(dir, fd_socket_name, SOCK_SEQPACKET));
  RuntimeDirClaim claim;
  claim.dir_ = dir;
  claim.lock_ = std::move(lock);
  claim.api_file_.reset(open(concat(dir, '/', api_socket_name).c_str(), O_PATH | O_CLOEXEC));
  claim.fd_file_.reset(open(concat(dir, '/', fd_socket_name).c_str(), O_PATH | O_CLOEXEC));
  return claim;
}

void RuntimeDirClaim::clean_up() const {
  const std::string fd_path = concat(dir_, '/', fd_socket_name);
  const std::string api_path = concat(dir_, '/', api_socket_name);
  if (is_same_file(fd_path, fd_file_)) unlink(fd_path.c_str());
  if (!is_same_file(api_path, api_file_)) return;
  unlink(api_path.c_str());
  unlink(concat(dir_, '/', pid_file_name).c_str());
}

Result<> write_pid_file(const std::string& dir, int api_listener) {
  if (const auto pid = listening_pid_in(dir); pid && pid != listening_pid(api_listener)) {
    return fail(Code::busy, "another daemon (pid ", *pid, ") has taken over ", printable(dir),
                ", so no client can reach this one. Stop it");
  }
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
