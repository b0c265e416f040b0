// The part of Service that listens on fd.sock: new clients, their notes, and their ends.
#include <sys/epoll.h>
#include <sys/socket.h>

#include "error/fail.hpp"
#include "ledger/limits.hpp"
#include "ledger/sharing.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"
#include "service/allowance.hpp"
#include "service/log.hpp"
#include "service/peer.hpp"
#include "service/service.hpp"
#include "streams/streams.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_note_bytes = 64 << 10;
/// More than a socket holds, so that a Turn hears all that was said before it.
constexpr int notes_per_turn = 1024;
constexpr int max_idle_notes_per_second = 4096;

/// The last close of a lingering socket would block for as long as its sender chose.
void stop_lingering(const std::vector<UniqueFd>& fds) {
  const linger off{};
  for (const UniqueFd& fd : fds) setsockopt(fd.get(), SOL_SOCKET, SO_LINGER, &off, sizeof off);
}

/// Keeps nothing but memory. A socket could be the client's own, which would then never close.
PendingImport take_for_import(Ledger& ledger, const Client& client, std::uint64_t request_id,
                              std::vector<UniqueFd> fds) {
  const Usage amount{.fds = static_cast<std::uint32_t>(std::min(fds.size(), max_planes))};
  if (const auto room = check_quotas(ledger, client.payer(), amount); !room) {
    return {request_id, fail(room.error().code, "cannot import: ", room.error().message)};
  }
  return {request_id, Memory::adopt(std::move(fds)),
          ledger.accounts.charge(client.payer(), amount)};
}

bool floods(Client& client) {
  if (const std::int64_t now = coarse_ns(); now - client.idle_notes_since_ns > 1'000'000'000) {
    client.idle_notes_since_ns = now;
    client.idle_notes = 0;
  }
  return ++client.idle_notes > max_idle_notes_per_second;
}

}  // namespace

void refuse_connection(int socket, const Error& error) {
  v1::Delivery delivery;
  *delivery.mutable_refusal() = to_proto(error);
  std::ignore = send_packet(socket, delivery.SerializeAsString());
}

void Service::admit(UniqueFd socket, const state::Credentials& peer) {
  std::erase_if(lingering_, [](const Lingering& one) { return all_read(one.socket.get()); });
  if (const auto admitted = try_admit(socket, peer); !admitted) {
    refuse_connection(socket.get(),
                      {admitted.error().code, "cannot connect: " + admitted.error().message});
  }
}

Result<> Service::try_admit(UniqueFd& socket, const state::Credentials& peer) {
  Client fresh;
  state::Client& record = fresh.record;
  *record.mutable_credentials() = peer;
  TH_TRY(check_quotas(ledger_, {0, fresh.uid()}, {.connections = 1, .fds = 4}));
  TH_ASSIGN(fresh.page_fd, create_memfd("th-page", sizeof(abi::ClientPage)));
  TH_ASSIGN(fresh.page_mapping, Mapping::of_control(fresh.page_fd.get(), sizeof(abi::ClientPage)));
  fresh.pidfd = peer_pidfd(socket.get(), record.credentials().pid());
  fresh.socket = std::move(socket);
  record.set_id(ledger_.next_id());
  record.set_name(program_name(record.credentials().pid()));
  record.set_cookie(random_hex(16));
  record.set_created_ns(monotonic_ns());
  Client& client = ledger_.add(std::move(fresh));
  watch(client, EPOLL_CTL_ADD);
  const Id id = client.id();
  save();

  v1::Delivery delivery;
  v1::Welcome& welcome = *delivery.mutable_welcome();
  welcome.set_cookie(client.record.cookie());
  welcome.set_client_id(id);
  welcome.set_abi_version(abi::version);
  const int page = client.page_fd.get();
  if (!send_packet(client.socket.get(), delivery.SerializeAsString(), {&page, 1}).value_or(false)) {
    disconnect(client);
    return {};
  }
  count_unread(ledger_, client, 1);
  // Its name is usually waiting already.
  hear(client);
  if (const Client* same = find(ledger_.clients, id)) {
    ledger_.announce(v1::Event::CONNECTED, id, same->uid());
  }
  return {};
}

void Service::watch(const Client& client, int operation) const {
  epoll_event speaks{.events = EPOLLIN, .data = {.u64 = client.id() * 2}};
  epoll_event dies{.events = EPOLLIN, .data = {.u64 = client.id() * 2 + 1}};
  epoll_ctl(epoll_.get(), operation, client.socket.get(), &speaks);
  if (client.pidfd) epoll_ctl(epoll_.get(), operation, client.pidfd.get(), &dies);
}

void Service::disconnect(Client& client) {
  // Closing would do neither of these, while the fd store has a copy.
  watch(client, EPOLL_CTL_DEL);
  shutdown(client.socket.get(), SHUT_RDWR);
  if (!all_read(client.socket.get())) {
    // As much as a client, so that hanging up does not earn a user a fresh allowance.
    lingering_.push_back({std::move(client.socket),
                          ledger_.accounts.charge({0, client.uid()}, {.connections = 1, .fds = 4}),
                          std::move(client.unread)});
    // Most are in the middle of closing, and an idle daemon would otherwise keep them.
    lingering_check_ns_ = monotonic_ns() + 1'000'000'000;
  }
  end_client(ledger_, client);
}

void Service::on_timer() {
  const std::int64_t now = monotonic_ns();
  expire_tokens(ledger_, now);
  if (lingering_check_ns_ == 0 || now < lingering_check_ns_) return;
  lingering_check_ns_ = 0;
  std::erase_if(lingering_, [](const Lingering& one) { return all_read(one.socket.get()); });
}

void Service::hear_clients() {
  // One look for each Turn keeps the cost flat, however many there are.
  if (!lingering_.empty()) {
    std::ranges::rotate(lingering_, lingering_.begin() + 1);
    if (all_read(lingering_.back().socket.get())) lingering_.pop_back();
  }
  std::array<epoll_event, 256> events;
  for (std::size_t heard = 0; heard <= 2 * ledger_.clients.size(); heard += events.size()) {
    const int count = std::max(epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0);
    for (const epoll_event& event : std::span(events).first(count)) {
      const std::uint64_t key = event.data.u64;
      if (key == 0) on_timer();
      Client* client = find(ledger_.clients, key / 2);
      if (client != nullptr && key % 2 == 1) disconnect(*client);
      if (client != nullptr && key % 2 == 0) hear(*client);
    }
    if (std::cmp_less(count, events.size())) break;
  }
  // What was freed must leave the fd store before anyone allocates in its place.
  save();
}

void Service::hear(Client& client) {
  const auto expel = [&](const std::string& offence) {
    log(Level::warning, concat("disconnecting ", label(client), ", which ", offence));
    disconnect(client);
  };
  bool allocated = false;
  for (int count = 0; count < notes_per_turn; ++count) {
    auto packet = peek_packet(client.socket.get(), max_note_bytes);
    if (packet && !*packet) return;
    if (!packet && packet.error().code == Code::closed) return disconnect(client);
    if (!packet && packet.error().code != Code::out_of_fds) {
      return expel("sent a bad packet: " + packet.error().message);
    }
    bool effective = false;
    if (packet) {
      stop_lingering((*packet)->fds);
      v1::Note note;
      if (!note.ParseFromString((*packet)->bytes)) return expel("sent a malformed note");
      // One for each Turn, or a client that is quick enough could keep the others out.
      if (!note.allocate().empty() && std::exchange(allocated, true)) return;
      const std::size_t before = client.holds.size() + client.endpoints.size();
      apply_note(client, note, (*packet)->fds);
      effective = client.holds.size() + client.endpoints.size() != before;
      if (!note.allocate().empty()) effective = on_allocate(client, note.allocate());
      save();
    }
    // Only now, so that a crash has the next daemon read the note again.
    discard_packet(client.socket.get());
    if (!effective && floods(client)) return expel("floods the daemon with notes");
  }
}

void Service::apply_note(Client& client, const v1::Note& note, std::vector<UniqueFd>& fds) {
  for (const Id id : note.release()) release(ledger_, client, id);
  for (const Id id : note.close()) close_endpoint(ledger_, client, id);
  if (note.abandon() != 0 && note.abandon() >= client.record.last_call().request_id()) {
    if (note.abandon() == client.record.last_call().request_id()) undo_last_call(client);
    state::LastCall& last = *ledger_.edit(client).mutable_last_call();
    last.Clear();
    last.set_request_id(note.abandon());
    last.set_abandoned(true);
  }
  if (!fds.empty() && note.import_request() != 0) {
    client.import.reset();
    client.import = take_for_import(ledger_, client, note.import_request(), std::move(fds));
  }
  if (!note.name().empty() && check_name(note.name(), "a client's name")) {
    ledger_.edit(client).set_name(note.name());
  }
  if (note.more()) {
    client.asked_for_more = true;
    ledger_.changes.to_update.insert(client.id());
  }
  if (const Id publisher = note.renew_pool(); publisher != 0) {
    run(
        client.id(),
        [this, publisher](Client& same, Stock& stock) {
          return renew_pool(ledger_, stock, same, publisher);
        },
        [](const Result<>& outcome) {
          if (!outcome) log(Level::debug, "cannot renew a pool: " + outcome.error().message);
        });
  }
}

}  // namespace tensorheap::daemon
