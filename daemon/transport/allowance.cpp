#include "transport/allowance.hpp"

#include <numeric>

#include "ledger/limits.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {
namespace {

/// By Cargo.
constexpr std::array<std::uint32_t, 3> max_unread_fds = {128, 120, 64};
constexpr std::uint64_t max_unread_of_all = 256;
constexpr std::uint32_t max_unread_updates = 96;
constexpr std::uint32_t max_unread_packets = 128;

std::size_t index_of(Cargo cargo) { return static_cast<std::size_t>(cargo); }

std::uint32_t sum_of(const std::array<std::uint32_t, 3>& fds) {
  return std::accumulate(fds.begin(), fds.end(), 0U);
}

std::uint64_t room_left(std::uint64_t most, std::uint64_t used) {
  return most - std::min(most, used);
}

/// Nothing tells the daemon when a client reads, so its count is too high until it looks.
void recount(Client& client) {
  if (client.unread.packets > 0 && all_read(client.socket.get())) client.unread = {};
}

}  // namespace

Allowance::Allowance(Ledger& ledger, Client& client) : ledger_(ledger), client_(client) {
  recount(client);
}

bool Allowance::has_room_for_update() const { return client_.unread.packets < max_unread_updates; }

bool Allowance::has_room_for_reply() {
  return client_.unread.packets < max_unread_packets && fits(Cargo::reply, max_planes);
}

std::uint32_t Allowance::used(Cargo cargo) const {
  return client_.unread.fds.at(index_of(cargo)) + taken_.at(index_of(cargo));
}

bool Allowance::take(Cargo cargo, std::size_t fds) {
  if (!fits(cargo, fds)) return false;
  taken_.at(index_of(cargo)) += static_cast<std::uint32_t>(fds);
  return true;
}

bool Allowance::fits(Cargo cargo, std::size_t fds) {
  if (used(cargo) + fds > max_unread_fds.at(index_of(cargo))) return false;
  if (used(cargo) == 0 || fds <= shared_room()) return true;
  if (std::exchange(others_recounted_, true)) return false;
  for (const auto& entry : ledger_.clients()) recount(ledger_.client(entry.first));
  return fds <= shared_room();
}

std::uint64_t Allowance::shared_room() const {
  const std::uint64_t unread = sum_of(client_.unread.fds);
  std::uint64_t room = unlimited;
  if (ledger_.own_uid != 0) {
    // Only part of what the others leave, so that there is some for the next client too.
    const std::uint64_t others = ledger_.accounts().of_all().total.unread_fds - unread;
    room = room_left(room_left(max_unread_of_all, others) / 4 * 3, unread);
  }
  if (!is_trusted(ledger_, client_.uid())) {
    const std::uint64_t of_user = ledger_.accounts().of_user(client_.uid()).total.unread_fds;
    room = std::min(room, room_left(ledger_.fd_limit / 8, of_user));
  }
  return room_left(room, sum_of(taken_));
}

void count_unread(Ledger& ledger, Client& client, const std::array<std::uint32_t, 3>& fds) {
  Unread& unread = client.unread;
  std::ranges::transform(unread.fds, fds, unread.fds.begin(), std::plus());
  ++unread.packets;
  // To the user alone, because they can outlast the client.
  unread.charge = ledger.book({0, client.uid()}, {.unread_fds = sum_of(unread.fds)});
}

}  // namespace tensorheap::daemon
