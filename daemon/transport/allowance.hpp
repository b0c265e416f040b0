// How many descriptors may be sent to a client that has not read the last ones.
//
// Unless the daemon is root, the kernel counts all that are unread against its limit on open files,
// together with those that any other process of its user has sent. So there is a bound for each
// client, for each user, and for all together. A client that has read everything can always be sent
// a little, so those that are stopped slow the others down but never starve them.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// What descriptors are for. Each has its own bound, so that none keeps another out.
enum class Cargo { reply, link, buffer };

/// What more can be sent to one client now.
class Allowance {
 public:
  Allowance(Ledger& ledger, Client& client);

  /// A packet takes room in the socket even if it has no fds. Replies may take the last of it.
  [[nodiscard]] bool has_room_for_update() const;
  [[nodiscard]] bool has_room_for_reply();
  /// Of those that are unread or taken.
  [[nodiscard]] std::uint32_t used(Cargo cargo) const;
  /// Counts so many fds into the next packet, if they fit.
  [[nodiscard]] bool take(Cargo cargo, std::size_t fds);

 private:
  [[nodiscard]] bool fits(Cargo cargo, std::size_t fds);
  [[nodiscard]] std::uint64_t shared_room() const;

  Ledger& ledger_;
  Client& client_;
  std::array<std::uint32_t, 3> taken_{};
  bool others_recounted_ = false;
};

/// After a packet has been sent with so many fds of each Cargo.
void count_unread(Ledger& ledger, Client& client, const std::array<std::uint32_t, 3>& fds);

}  // namespace tensorheap::daemon
