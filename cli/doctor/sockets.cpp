#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "doctor/checks.hpp"
#include "os/runtime_dir.hpp"
#include "os/unix_socket.hpp"
#include "support/format.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

constexpr const char* how_to_start =
    "Start the daemon (`systemctl start tensorheapd`, or `tensorheapd`), or set TENSORHEAP_DIR to "
    "its directory. A container must mount that directory";

std::string ownership(const struct stat& status) {
  const mode_t mode = status.st_mode;
  return concat("owner ", user_name(status.st_uid), ", mode ", mode >> 9 & 7, mode >> 6 & 7,
                mode >> 3 & 7, mode & 7);
}

Check check_directory(const std::string& dir) {
  const auto verdict = [&](Verdict level, const std::string& detail, const std::string& fix) {
    return Check{level, "directory", dir + detail, fix};
  };
  struct stat status{};
  if (stat(dir.c_str(), &status) != 0) {
    if (errno != EACCES) return verdict(Verdict::error, " does not exist", how_to_start);
    return verdict(Verdict::error, " lies in a directory that you may not enter",
                   "Run as the daemon's user, or move it with `tensorheapd --dir`");
  }
  if (!S_ISDIR(status.st_mode)) {
    return verdict(Verdict::error, " is not a directory",
                   "Name the directory that holds the sockets, not a socket");
  }
  if (access(dir.c_str(), X_OK) != 0) {
    return verdict(Verdict::error, concat(" is closed to you (", ownership(status), ')'),
                   concat("Run as its owner, or have them run `chmod go+x ", dir, '`'));
  }
  if ((status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    return verdict(Verdict::warning, " lets any user replace the sockets",
                   concat("Run `chmod o-w ", dir, '`'));
  }
  return verdict(Verdict::ok, concat(" (", ownership(status), ')'), "");
}

Check check_socket(const std::string& dir, const char* name, int type) {
  const std::string subject = concat("socket ", name);
  const std::string path = concat(dir, '/', name);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    return {Verdict::error, subject, "is missing", how_to_start};
  if (access(path.c_str(), W_OK) != 0) {
    return {Verdict::error, subject, concat("is closed to you (", ownership(status), ')'),
            concat("Have its owner run `chmod a+w ", path, "`; the daemon checks users itself")};
  }
  const auto connected = connect_socket(dir, name, type);
  if (connected) return {Verdict::ok, subject, "accepts connections"};
  if (connected.error().code != Code::no_daemon) {
    return {Verdict::error, subject, connected.error().message, "Restart the daemon"};
  }
  return {Verdict::error, subject, "is stale: nothing listens on it",
          "Start the daemon, which clears it. In a container, mount the directory and not the "
          "sockets, since a new daemon makes new ones"};
}

}  // namespace

std::optional<std::string> check_sockets(const Context& context, Checks& checks) {
  Checks failed;
  for (const std::string& dir : runtime_dirs(context.dir)) {
    Checks here = {check_directory(dir)};
    if (here[0].verdict != Verdict::error) {
      here.push_back(check_socket(dir, api_socket_name, SOCK_STREAM));
      here.push_back(check_socket(dir, fd_socket_name, SOCK_SEQPACKET));
      if (here[1].verdict == Verdict::ok) {
        checks.insert(checks.end(), here.begin(), here.end());
        return dir;
      }
    }
    failed.insert(failed.end(), here.begin(), here.end());
  }
  checks.insert(checks.end(), failed.begin(), failed.end());
  return std::nullopt;
}

}  // namespace tensorheap::cli
