// A packet for fd.sock, whose descriptors are counted as unread once it is sent.
#pragma once

#include "error/fail.hpp"
#include "os/unix_socket.hpp"
#include "tensorheap/v1/fd_socket.pb.h"
#include "transport/allowance.hpp"

namespace tensorheap::daemon {

/// How many of the kernel's unread descriptors one export of the memory is. Memory with no fds of
/// its own travels in a socket, whose contents count too.
[[nodiscard]] inline std::uint32_t unread_weight(const Memory& memory) {
  return memory.capabilities().has_fds ? static_cast<std::uint32_t>(memory.segments().size()) : 2;
}

class OutgoingPacket {
 public:
  v1::Delivery message;

  [[nodiscard]] bool has_fds() const { return !fds_.empty(); }

  /// `fd` is borrowed until send().
  void add(Cargo cargo, int fd) {
    fds_.push_back(fd);
    ++counts_.at(static_cast<std::size_t>(cargo));
  }
  void add(Cargo cargo, UniqueFd fd) { add(cargo, owned_.emplace_back(std::move(fd)).get()); }
  /// Adds one set of the memory's fds for each of `writable`. Nothing is added unless all is.
  Result<> add(Cargo cargo, const Memory& memory, std::initializer_list<bool> writable) {
    std::vector<UniqueFd> made;
    for (const bool form : writable) {
      TH_ASSIGN(auto copies, memory.export_fds(form));
      std::ranges::move(copies, std::back_inserter(made));
    }
    for (UniqueFd& fd : made) fds_.push_back(owned_.emplace_back(std::move(fd)).get());
    counts_.at(static_cast<std::size_t>(cargo)) +=
        static_cast<std::uint32_t>(writable.size()) * unread_weight(memory);
    return {};
  }

  /// False if the socket is full.
  Result<bool> send(Ledger& ledger, Client& client) const {
    auto sent = send_packet(client.socket.get(), message.SerializeAsString(), fds_);
    if (sent.value_or(false)) count_unread(ledger, client, counts_);
    return sent;
  }

 private:
  std::vector<int> fds_;
  std::vector<UniqueFd> owned_;
  std::array<std::uint32_t, 3> counts_{};
};

}  // namespace tensorheap::daemon
