#include "service/allowance.hpp"

#include "ledger/limits.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {
namespace {

std::size_t unread_by(const Client& client) { return client.unread.amount().unread_fds; }

void recount(Client& client) {
  if (unread_by(client) > 0 && all_read(client.socket.get())) client.unread = {};
}

std::size_t room_of_user(Ledger& ledger, uid_t uid, std::size_t wanted) {
  const std::uint64_t share = ledger.fd_limit / 8;
  const auto left = [&] {
    return share - std::min<std::uint64_t>(share, ledger.accounts.of_user(uid).total.unread_fds);
  };
  // Nothing tells us when a client reads, so the sum is too high until we look.
  for (auto each = ledger.clients.begin(); left() < wanted && each != ledger.clients.end();
       ++each) {
    if (each->second.uid() == uid) recount(each->second);
  }
  return std::min<std::uint64_t>(left(), wanted);
}

}  // namespace

std::size_t room_for(Ledger& ledger, Client& client, std::size_t most) {
  recount(client);
  const std::size_t own = most - std::min(most, unread_by(client));
  if (own == 0 || is_trusted(ledger, client.uid())) return own;
  const std::size_t least = unread_by(client) == 0 ? max_planes : 0;
  return std::max(room_of_user(ledger, client.uid(), own), least);
}

void count_unread(Ledger& ledger, Client& client, std::size_t sent) {
  const auto count = static_cast<std::uint32_t>(unread_by(client) + sent);
  // To the user alone, because they can outlast the client.
  client.unread = ledger.accounts.charge({0, client.uid()}, {.unread_fds = count});
}

}  // namespace tensorheap::daemon
