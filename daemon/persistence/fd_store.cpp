#include "persistence/fd_store.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <sstream>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {
namespace {

using namespace std::chrono_literals;

std::string environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

bool names_this_process(const char* variable) { return environment(variable) == concat(getpid()); }

}  // namespace

std::string fd_names_variable(int part) {
  return part == 0 ? "LISTEN_FDNAMES" : concat("LISTEN_FDNAMES_", part);
}

bool is_supervised() {
  // A bare NOTIFY_SOCKET may be that of another service, which has started us for itself.
  return names_this_process("LISTEN_PID") ||
         (names_this_process("SYSTEMD_EXEC_PID") && !environment("NOTIFY_SOCKET").empty());
}

NamedFds take_inherited_fds() {
  NamedFds fds;
  if (!names_this_process("LISTEN_PID")) return fds;
  std::stringstream names;
  for (int part = 0; !environment(fd_names_variable(part)).empty(); ++part) {
    names << environment(fd_names_variable(part)) << ':';
  }
  constexpr int first = 3;
  const int end = first + std::atoi(environment("LISTEN_FDS").c_str());
  std::string name;
  for (int fd = first; fd < end && std::getline(names, name, ':'); ++fd) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fds[name] = UniqueFd(fd);
  }
  return fds;
}

Result<FdStore> FdStore::find(NamedFds& inherited) {
  if (auto parent = inherited.extract(parent_fd_name)) {
    return FdStore(std::move(parent.mapped()), "parent", parent_store_capacity);
  }
  std::string path = environment("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return FdStore();
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  UniqueFd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0) {
    return fail_errno("cannot reach systemd at ", printable(path));
  }
  // A full store drops descriptors without a word, so we must be told its size. systemd 254 does.
  std::string capacity = environment("FDSTORE");
  if (capacity.empty()) capacity = environment("TENSORHEAP_FD_STORE_MAX");
  const std::uint64_t count = std::strtoull(capacity.c_str(), nullptr, 10);
  if (count == 0) return FdStore(std::move(socket), "none", FdStore().capacity());
  return FdStore(std::move(socket), "systemd", count);
}

Result<> FdStore::send(std::string_view text, int fd) const {
  const std::span<const int> fds(&fd, fd < 0 ? 0 : 1);
  const Deadline deadline(30s);
  while (socket_) {
    const auto sent = send_packet(socket_.get(), text, fds);
    if (sent && *sent) break;
    if (sent) {
      TH_TRY(deadline.poll(socket_.get(), POLLOUT));
    } else if (sent.error().code != Code::out_of_fds || all_read(socket_.get()) ||
               !deadline.pause(1ms)) {
      return Failure(sent.error());
    }
  }
  return {};
}

Result<> FdStore::store(const std::string& name, int fd) const {
  if (kind_ == "none") return {};
  // With polling, systemd would drop a socket whose peer hangs up, and the notes still in it.
  return send(concat("FDSTORE=1\nFDPOLL=0\nFDNAME=", name), fd);
}

void FdStore::remove(const std::string& name) const {
  if (kind_ != "none") notify(concat("FDSTOREREMOVE=1\nFDNAME=", name));
}

void FdStore::catch_up() const {
  std::array<int, 2> ends{};
  if (kind_ == "none" || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const UniqueFd read_end(ends[0]);
  const bool sent = send("BARRIER=1", UniqueFd(ends[1]).get()).has_value();
  if (sent) std::ignore = Deadline(1s).poll(read_end.get());
}

void FdStore::notify(std::string_view state) const { std::ignore = send(state, -1); }

}  // namespace tensorheap::daemon
