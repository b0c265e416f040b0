// The part of Service that listens on fd.sock: new clients, their notes, and their ends.
#include <sys/epoll.h>
#include <sys/socket.h>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "policy/secrets.hpp"
#include "service/log.hpp"
#include "service/service.hpp"
#include "streams/leaving.hpp"
#include "streams/links.hpp"
#include "streams/services.hpp"
#include "transport/notes.hpp"
#include "transport/page.hpp"
#include "transport/peer.hpp"
#include "transport/stray_fds.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_note_bytes = 64 << 10;
/// More than a socket holds, so that a Turn hears all that was said before it.
constexpr int notes_per_turn = 1024;
constexpr int max_idle_notes_per_second = 4096;
/// So many notices in the ring that change nothing count as one such note.
constexpr int idle_notices_per_note = 64;
constexpr int claims_per_turn = 8;
/// How many daemons in a row may die on the same piece of work.
constexpr std::uint32_t max_attempts = 2;

/// `notes` changed nothing. It may be negative, for credit.
bool floods(Client& client, int notes) {
  if (const std::int64_t now = coarse_ns(); now - client.idle_notes_since_ns > 1'000'000'000) {
    client.idle_notes_since_ns = now;
    client.idle_notes = 0;
  }
  client.idle_notes += notes;
  return client.idle_notes > max_idle_notes_per_second;
}

/// Always false, for hear() to return.
bool expel(const Client& client, const std::string& offence) {
  log(Level::warning, concat("disconnecting ", label(client), ", which ", offence));
  return false;
}

/// A client that ends in good order has closed its endpoints by now.
void log_if_dead(const Ledger& ledger, const Client& client) {
  constexpr std::size_t most_named = 8;
  std::vector<std::string> roles;
  for (const Id id : client.endpoints) {
    const Endpoint& endpoint = ledger.endpoint(id);
    if (endpoint.record.channel() == v1::REPLIES || endpoint.record.subscriber().leaving() ||
        endpoint.record.publisher().finished()) {
      continue;
    }
    roles.push_back(concat(role_of(endpoint), " of ", quote(endpoint.record.stream())));
  }
  const Level level = roles.empty() ? Level::info : Level::warning;
  if (roles.size() > most_named) {
    const std::size_t others = roles.size() - most_named;
    roles.resize(most_named);
    roles.push_back(concat("and ", others, " more"));
  }
  if (roles.empty() && client.holds.empty()) return;
  log(level,
      concat(label(client), " died, or exited without closing: ",
             roles.empty() ? concat("buffers held: ", client.holds.size()) : join(roles)),
      {{"TENSORHEAP_EVENT", "died"},
       {"TENSORHEAP_CLIENT", client.record.name()},
       {"TENSORHEAP_PID", concat(client.record.credentials().pid())},
       {"TENSORHEAP_UID", concat(client.uid())}});
}

}  // namespace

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
  TH_ASSIGN(fresh.charge, ledger_.charge({0, fresh.uid()}, client_usage));
  TH_TRY(create_page(fresh));
  fresh.page().unread_shares = ledger_.accounts().of_user(fresh.uid()).total.unread_shares;
  fresh.pidfd = peer_pidfd(socket.get(), record.credentials().pid());
  fresh.socket = std::move(socket);
  record.set_id(ledger_.next_id());
  record.set_name(program_name(record.credentials().pid()));
  record.set_cookie(random_hex(16));
  record.set_created_ns(monotonic_ns());
  Client& client = ledger_.add(std::move(fresh));
  watch(client, EPOLL_CTL_ADD);
  save();
  // Its name is usually waiting already, so it is heard before it is announced.
  std::vector<v1::Event>& events = ledger_.changes.events;
  const std::ptrdiff_t earlier = std::ssize(events);
  const bool lives = send_welcome(ledger_, client) && hear(client);
  if (ledger_.announce(v1::Event::CONNECTED, client.id(), client.uid()) != nullptr) {
    std::rotate(events.begin() + earlier, events.end() - 1, events.end());
  }
  if (!lives) disconnect(client);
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
    lingering_.push_back({std::move(client.socket), ledger_.book({0, client.uid()}, client_usage),
                          std::move(client.unread.charge)});
    // Most are in the middle of closing, and an idle daemon would otherwise keep them.
    sweep_ns_ = monotonic_ns() + 1'000'000'000;
  }
  log_if_dead(ledger_, client);
  end_client(ledger_, client);
}

void Service::hear_clients() {
  // A few looks for each Turn keep the cost flat, however many there are.
  if (!lingering_.empty()) {
    std::ranges::rotate(lingering_, lingering_.begin() + 1);
    if (all_read(lingering_.back().socket.get())) lingering_.pop_back();
  }
  const std::set<Id>& unclaimed = ledger_.watchlists.unclaimed;
  for (std::size_t looks = std::min<std::size_t>(unclaimed.size(), claims_per_turn); looks > 0;
       --looks) {
    const auto next = unclaimed.upper_bound(last_claim_checked_);
    last_claim_checked_ = *(next == unclaimed.end() ? unclaimed.begin() : next);
    check_claim(ledger_, last_claim_checked_);
  }
  // Notices may be waiting in rings whose sockets the last daemon read empty.
  for (Id after = 0;
       starting_ && ledger_.clients().upper_bound(after) != ledger_.clients().end();) {
    after = ledger_.clients().upper_bound(after)->first;
    if (Client& client = ledger_.client(after); !hear(client)) disconnect(client);
  }
  callers_.clear();
  hear_ready(true);
  if (!callers_.empty()) {
    // A call must see all that others said before it was made, which may be after we looked. So
    // look again. A call that is found only then waits for the next Turn, and nobody can keep the
    // others out by being quick.
    const std::set<Id> due = callers_;
    hear_ready(false);
    for (const Id id : due) {
      Client* client = ledger_.find_client(id);
      if (client != nullptr && !hear(*client, false, true)) disconnect(*client);
    }
  }
  // Those who have waited come before the call for which this Turn was taken.
  retry_streams();
  // What was freed must leave the fd store before anyone allocates in its place.
  save();
}

void Service::hear_ready(bool may_call) {
  std::array<epoll_event, 256> events;
  for (std::size_t heard = 0; heard <= 2 * ledger_.clients().size(); heard += events.size()) {
    const int count = std::max(epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0);
    for (const epoll_event& event : std::span(events).first(count)) {
      const std::uint64_t key = event.data.u64;
      if (key == 0) on_timer();
      Client* client = ledger_.find_client(key / 2);
      // A dead client is heard out too: it may have finished a stream, or forwarded a frame.
      const bool dead = key % 2 == 1;
      if (client == nullptr || (!dead && callers_.contains(client->id()))) continue;
      if (!hear(*client, dead, may_call && count == 1) || dead) disconnect(*client);
    }
    if (std::cmp_less(count, events.size())) break;
  }
}

bool Service::hear(Client& client, bool dead, bool may_call) {
  bool called = false;
  bool open = true;
  bool heard_all = false;
  for (int count = 0; count < notes_per_turn; ++count) {
    auto packet = peek_packet(client.socket.get(), max_note_bytes);
    open = packet || packet.error().code != Code::closed;
    heard_all = !open || (packet && !*packet);
    if (heard_all) break;
    if (!packet && packet.error().code != Code::out_of_fds) {
      return expel(client, "sent a bad packet: " + packet.error().message);
    }
    bool effective = false;
    if (packet) {
      stop_lingering((*packet)->fds);
      v1::Note note;
      if (!note.ParseFromString((*packet)->bytes)) return expel(client, "sent a malformed note");
      const bool calls = has_call(note) && !dead;
      // Calls that were given up pile up while the daemon is down, and must not hide later notes.
      const bool its_turn = called ? client.record.last_call().abandoned() : may_call && count == 0;
      if (calls && !its_turn) {
        // After its own call, the next is for another Turn.
        if (!called) callers_.insert(client.id());
        break;
      }
      if (calls && !read_notices(client)) return false;
      called = called || calls;
      const auto apply = [&] {
        effective = apply_note(ledger_, client, note, std::move((*packet)->fds));
        if (calls) effective = on_call(client, note);
      };
      client.replaying ? try_guarded(client, (*packet)->bytes, apply) : apply();
      save();
    }
    // Only now, so that a crash has the next daemon read the note again.
    discard_packet(client.socket.get());
    if (!effective && floods(client, 1)) return expel(client, "floods the daemon with notes");
  }
  // The ring has what did not fit in the socket, so it comes after.
  if (!heard_all && !dead) return true;
  const bool within_limits = read_notices(client);
  client.replaying = false;
  return within_limits && open;
}

bool Service::read_notices(Client& client) {
  if (client.notices == nullptr) return true;
  abi::NoticeRing& ring = *client.notices;
  const std::uint32_t written = ring.written;
  std::uint32_t next = ring.read;
  if (next == written) return true;
  int effective = 0;
  int idle = 0;
  // A ring with impossible counts has been scribbled over, and so has nothing to tell.
  for (; next != written && written - next <= abi::notice_capacity; ++next) {
    const std::uint64_t word = ring.notices[next % abi::notice_capacity];
    const auto apply = [&] { ++(apply_notice(ledger_, client, word) ? effective : idle); };
    client.replaying ? try_guarded(client, concat("notice ", word), apply) : apply();
  }
  // As with a note, a crash before this point has the next daemon read them again.
  save();
  ring.read = written;
  // Each of them may have come with a note that only said to look.
  if (!floods(client, idle / idle_notices_per_note - effective)) return true;
  return expel(client, "floods the daemon with notices");
}

/// Work that a new daemon finds waiting may be what killed the last one, and would then kill them
/// all. So the attempt is saved before it is made, which only such work pays for.
void Service::try_guarded(Client& client, std::string_view work,
                          const std::function<void()>& attempt) {
  const std::uint64_t digest = std::hash<std::string_view>()(work);
  const state::Suspect earlier = client.record.suspect();
  const std::uint32_t attempts = earlier.digest() == digest ? earlier.attempts() : 0;
  if (attempts < max_attempts) {
    state::Suspect& suspect = *ledger_.edit(client).mutable_suspect();
    suspect.set_digest(digest);
    suspect.set_attempts(attempts + 1);
    save();
    attempt();
  } else {
    log(Level::error, concat("dropping a request of ", label(client), ": the last ", attempts,
                             " daemons died while they served it"));
  }
  ledger_.edit(client).clear_suspect();
  // The suspect is still to come.
  if (attempts == 0 && earlier.attempts() != 0) *client.record.mutable_suspect() = earlier;
  save();
}

}  // namespace tensorheap::daemon
