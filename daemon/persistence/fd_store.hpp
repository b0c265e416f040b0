// systemd or the daemon's own parent keeps descriptors for us, and hands them to the next daemon.
// The parent takes systemd's messages, but on a socket pair, and can hand over more than systemd.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "systemd/systemd.hpp"

namespace tensorheap::daemon {

/// The name under which the parent passes its notification socket.
inline constexpr const char* parent_fd_name = "parent-socket";
/// The kernel bounds each variable at 128 KiB, so the parent goes on in LISTEN_FDNAMES_1, _2...
[[nodiscard]] std::string fd_names_variable(int part);

/// Takes what this process was started with. Call it once.
[[nodiscard]] NamedFds take_inherited_fds();
/// Whether systemd, or the daemon's parent, started this very process to serve.
[[nodiscard]] bool is_supervised();

/// For any thread. A default one keeps nothing.
///
/// A parent that stops reading is waited for once. The store is then stalled: nothing waits,
/// store() fails if the socket is full, and other messages are kept, in order, until the keeper
/// reads again.
class FdStore {
 public:
  FdStore() : FdStore({}, "none", ~std::uint64_t{0}) {}
  /// `socket` is the parent's, or empty. `capacity` is how many descriptors fit.
  FdStore(UniqueFd socket, std::string kind, std::uint64_t capacity);
  [[nodiscard]] static FdStore find(NamedFds& inherited);

  /// "systemd", "parent" or "none".
  [[nodiscard]] const std::string& kind() const { return kind_; }
  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }

  [[nodiscard]] Result<> store(const std::string& name, int fd) const;
  void remove(const std::string& name) const;
  /// Returns once the store has acted on all that it was sent, or after a second.
  void catch_up() const;
  /// Such as "READY=1".
  void notify(std::string_view state) const;

  /// `handler` is told when a stall begins, on the thread that noticed. It must not use the store.
  void on_stall(std::function<void(const Error&)> handler) const;
  [[nodiscard]] bool stalled() const;
  /// Ends a stall if the keeper has caught up, and sends what was kept.
  void resume() const;
  /// Such as "the daemon's parent (pid 812)".
  [[nodiscard]] std::string keeper() const;

 private:
  struct Stall;

  // These need the mutex of `stall_`.
  [[nodiscard]] Result<> send(std::string_view text, int fd) const;
  [[nodiscard]] Result<> send_backlog() const;
  [[nodiscard]] Result<> send_packet_or_stall(std::string_view text, int fd) const;
  Error begin_stall() const;

  UniqueFd socket_;
  std::string kind_;
  std::uint64_t capacity_;
  std::shared_ptr<Stall> stall_;
};

/// How many descriptors the daemon's own parent keeps.
inline constexpr std::uint64_t parent_store_capacity = 150'000;

}  // namespace tensorheap::daemon
