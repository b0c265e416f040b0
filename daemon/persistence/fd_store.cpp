#include "persistence/fd_store.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <mutex>
#include <sstream>
#include <utility>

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
         (names_this_process("SYSTEMD_EXEC_PID") && systemd::listens());
}

NamedFds take_inherited_fds() {
  if (!names_this_process("LISTEN_PID") ||
      environment(fd_names_variable(0)).find(parent_fd_name) == std::string::npos) {
    return systemd::take_fds();
  }
  NamedFds fds;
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

struct FdStore::Stall {
  std::mutex mutex;
  bool active = false;
  /// Messages without a descriptor that found no room.
  std::deque<std::string> backlog;
  std::function<void(const Error&)> handler;
};

FdStore::FdStore(UniqueFd socket, std::string kind, std::uint64_t capacity)
    : socket_(std::move(socket)),
      kind_(std::move(kind)),
      capacity_(capacity),
      stall_(std::make_shared<Stall>()) {}

FdStore FdStore::find(NamedFds& inherited) {
  if (auto parent = inherited.extract(parent_fd_name)) {
    return FdStore(std::move(parent.mapped()), "parent", parent_store_capacity);
  }
  if (!systemd::listens()) return {};
  // A full store drops descriptors without a word, so we must be told its size. systemd 254 does.
  std::string capacity = environment("FDSTORE");
  if (capacity.empty()) capacity = environment("TENSORHEAP_FD_STORE_MAX");
  const std::uint64_t count = std::strtoull(capacity.c_str(), nullptr, 10);
  return count == 0 ? FdStore() : FdStore({}, "systemd", count);
}

std::string FdStore::keeper() const {
  if (kind_ != "parent") return "systemd";
  ucred maker{};
  socklen_t size = sizeof maker;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &maker, &size);
  return concat("the daemon's parent (pid ", maker.pid, ')');
}

Error FdStore::begin_stall() const {
  Error error{Code::busy, concat(keeper(), ", which keeps the saved state, is stopped or stuck")};
  if (!std::exchange(stall_->active, true) && stall_->handler) stall_->handler(error);
  return error;
}

Result<> FdStore::send_packet_or_stall(std::string_view text, int fd) const {
  if (!socket_) return systemd::notify(std::string(text), fd);
  const std::span<const int> fds(&fd, fd < 0 ? 0 : 1);
  // The parent does nothing but read.
  const Deadline deadline(stall_->active ? 0s : 1s);
  while (true) {
    const auto sent = send_packet(socket_.get(), text, fds);
    if (sent && *sent) break;
    // Descriptors that the keeper has yet to read count against our own limit.
    if (!sent && (sent.error().code != Code::out_of_fds || all_read(socket_.get()))) {
      return Failure(sent.error());
    }
    if (deadline.passed()) return Failure(begin_stall());
    std::ignore = sent ? deadline.poll(socket_.get(), POLLOUT) : deadline.pause(1ms);
  }
  return {};
}

Result<> FdStore::send_backlog() const {
  if (stall_->active && all_read(socket_.get())) stall_->active = false;
  for (; !stall_->backlog.empty(); stall_->backlog.pop_front()) {
    TH_TRY(send_packet_or_stall(stall_->backlog.front(), -1));
  }
  return {};
}

Result<> FdStore::send(std::string_view text, int fd) const {
  TH_TRY(send_backlog());
  return send_packet_or_stall(text, fd);
}

Result<> FdStore::store(const std::string& name, int fd) const {
  if (kind_ == "none") return {};
  const std::lock_guard lock(stall_->mutex);
  // With polling, systemd would drop a socket whose peer hangs up, and the notes still in it.
  return send(concat("FDSTORE=1\nFDPOLL=0\nFDNAME=", name), fd);
}

void FdStore::remove(const std::string& name) const {
  if (kind_ != "none") notify(concat("FDSTOREREMOVE=1\nFDNAME=", name));
}

void FdStore::catch_up() const {
  std::array<int, 2> ends{};
  if (kind_ == "none" || stalled() || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const UniqueFd read_end(ends[0]);
  std::unique_lock lock(stall_->mutex);
  if (!send("BARRIER=1", UniqueFd(ends[1]).get())) return;
  lock.unlock();
  if (Deadline(1s).poll(read_end.get()) || kind_ != "parent") return;
  lock.lock();
  begin_stall();
}

void FdStore::notify(std::string_view state) const {
  const std::lock_guard lock(stall_->mutex);
  if (!send(state, -1) && stall_->active) stall_->backlog.emplace_back(state);
}

void FdStore::on_stall(std::function<void(const Error&)> handler) const {
  const std::lock_guard lock(stall_->mutex);
  stall_->handler = std::move(handler);
  // One that began before there was anyone to tell.
  if (std::exchange(stall_->active, false)) begin_stall();
}

bool FdStore::stalled() const {
  const std::lock_guard lock(stall_->mutex);
  return stall_->active;
}

void FdStore::resume() const {
  const std::lock_guard lock(stall_->mutex);
  std::ignore = send_backlog();
}

}  // namespace tensorheap::daemon
