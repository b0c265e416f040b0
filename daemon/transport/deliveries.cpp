#include "transport/deliveries.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"
#include "streams/demand.hpp"
#include "streams/links.hpp"
#include "transport/allowance.hpp"

namespace tensorheap::daemon {
namespace {

/// Descriptions stop being added to a packet beyond this.
constexpr std::size_t batch_bytes = 32 << 10;
constexpr int max_commits_per_packet = 16;
/// For each endpoint of a client: how many links it is sent that it has not asked for.
constexpr std::size_t max_unasked_links = 16;
constexpr std::size_t fds_per_link = 2;

/// How many of the kernel's unread descriptors one export of the memory is. Memory with no fds of
/// its own travels in a socket, whose contents count too.
std::uint32_t unread_weight(const Memory& memory) {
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

enum class Progress {
  done,
  /// A packet went, and there is more.
  more,
  /// The client must read, or ask, first.
  held_back,
  /// The daemon is out of descriptors, open or unread.
  failed,
};

/// One packet of an endpoint's update.
class Update {
 public:
  Update(Ledger& ledger, Client& client, Endpoint& endpoint)
      : ledger_(ledger), client_(client), endpoint_(endpoint), allowance_(ledger, client) {}

  Progress send() {
    if (!allowance_.has_room_for_update()) return Progress::held_back;
    return endpoint_.record.has_publisher() ? send_to_publisher() : send_to_subscriber();
  }

 private:
  bool take(Cargo cargo, std::size_t fds) {
    return bytes_ < batch_bytes && allowance_.take(cargo, fds);
  }

  void add_link(const Link& link, v1::Link& out) {
    const bool for_publisher = endpoint_.record.has_publisher();
    const Endpoint& subscriber = ledger_.endpoint(link.record.subscriber());
    out.set_id(link.id());
    out.set_revision(link.record.revision());
    out.set_policy(subscriber.record.subscriber().policy());
    out.set_depth(link.record.depth());
    out.set_hold(subscriber.record.subscriber().hold());
    out.set_queue_capacity(link.record.queue_capacity());
    out.set_return_capacity(abi::return_capacity);
    out.set_peer(for_publisher ? label(ledger_.client_of(subscriber))
                               : link.record.publisher_name());
    packet_.add(Cargo::link, link.memory.get());
    packet_.add(Cargo::link, (for_publisher ? link.publisher_end : link.subscriber_end).get());
  }

  /// Appends the publisher's unsent links, in order of id, as far as they fit. True if all do.
  bool choose_links(std::vector<const Link*>& chosen) {
    for (const Id id : endpoint_.links) {
      const Link& link = ledger_.link(id);
      if (!link.publisher_end) continue;
      if (!take(Cargo::link, fds_per_link)) return false;
      chosen.push_back(&link);
    }
    return true;
  }

  /// True if all the unsent ones fit.
  bool add_buffers(v1::PublisherUpdate& update) {
    const state::Publisher& role = endpoint_.record.publisher();
    for (const Id id : role.unsent()) {
      const Buffer& buffer = ledger_.buffer(id);
      const bool writable = !role.fixed() || (contains(buffer.record.writers(), client_.id()) &&
                                              !buffer.record.sealed());
      if (!take(Cargo::buffer, 2 * unread_weight(buffer.memory))) return false;
      failed_ = !packet_.add(Cargo::buffer, buffer.memory, {writable, false});
      if (failed_) return false;
      bytes_ += (*update.add_new_buffers() = describe(ledger_, buffer)).ByteSizeLong();
    }
    return true;
  }

  void add_terms(v1::PublisherUpdate& update) const {
    const Topology topology(ledger_);
    for (const Id id : endpoint_.links) {
      const Endpoint& subscriber = ledger_.endpoint(ledger_.link(id).record.subscriber());
      const Terms terms = terms_of(topology, endpoint_, subscriber);
      std::vector<Party> parties;
      for (const state::Party& party : subscriber.record.parties()) {
        parties.push_back({party.name(), from_proto(party.needs())});
      }
      v1::PublisherUpdate::Subscriber& entry = *update.add_subscribers();
      entry.set_link(id);
      *entry.mutable_needs() = to_proto(merge_needs(parties).value_or(Needs{}));
      entry.set_forwarded(terms.forwarded);
      entry.set_max_lent(terms.max_lent);
      entry.set_unreserved_queue(terms.unreserved_queue);
      entry.set_paused(terms.paused);
    }
  }

  Progress send_to_publisher() {
    state::Publisher& role = *endpoint_.record.mutable_publisher();
    v1::PublisherUpdate& update = *packet_.message.mutable_publisher();
    // Links go first, since a frame is owed to every subscriber that has joined. But before
    // revision 1, a link waits for the buffers that were added for it.
    std::vector<const Link*> links;
    bool complete = role.revision() == 0 || choose_links(links);
    complete = add_buffers(update) && complete;
    if (role.revision() == 0) complete = complete && choose_links(links);
    for (const Link* link : links) add_link(*link, *update.add_new_links());
    if (!complete && !packet_.has_fds()) return stopped();
    update.set_id(endpoint_.id());
    update.set_generation(role.generation());
    *update.mutable_pool() = role.pool();
    add_terms(update);
    if (!transmit()) return stopped();

    if (update.new_buffers_size() > 0) {
      ledger_.edit(endpoint_);
      role.mutable_unsent()->erase(role.unsent().begin(),
                                   role.unsent().begin() + update.new_buffers_size());
    }
    for (const Link* link : links)
      ledger_.close_end(ledger_.link(link->id()), FdKey::publisher_end);
    return complete ? Progress::done : Progress::more;
  }

  /// A link in an idle client's socket pins its publisher's pool, unless the daemon can take it
  /// back. So a `latest` subscriber has to ask for the others.
  [[nodiscard]] bool may_send(const Link& link) const {
    const state::Subscriber& role = endpoint_.record.subscriber();
    if (role.policy() == v1::LOSSLESS || !role.has_had_link()) return true;
    if (!is_claimable(ledger_, link.record)) return client_.asked_for_more;
    return allowance_.used(Cargo::link) <
           max_unasked_links * fds_per_link * client_.endpoints.size();
  }

  Progress send_to_subscriber() {
    state::Subscriber& role = *endpoint_.record.mutable_subscriber();
    v1::SubscriberUpdate& update = *packet_.message.mutable_subscriber();
    update.set_id(endpoint_.id());
    update.set_skipped_frames(role.skipped_frames());
    bool complete = true;
    for (const Id id : endpoint_.links) {
      const Link& link = ledger_.link(id);
      if (!link.record.subscriber_unsent()) continue;
      complete = complete && may_send(link) && take(Cargo::link, fds_per_link);
      if (complete) add_link(link, *update.add_new_links());
    }
    std::vector<Id>& to_commit = endpoint_.to_commit;
    for (; !to_commit.empty() && update.commit_size() < max_commits_per_packet;
         to_commit.pop_back()) {
      const Buffer* buffer = ledger_.find_buffer(to_commit.back());
      if (buffer == nullptr) continue;
      if (!take(Cargo::buffer, 1)) break;
      if (packet_.add(Cargo::buffer, buffer->memory, {false})) {
        update.add_commit(buffer->record.capacity());
      }
    }
    complete = complete && to_commit.empty();
    if (role.refusal_unsent()) *update.mutable_refusal() = role.refusal();
    if (!packet_.has_fds() && !update.has_refusal()) return complete ? Progress::done : stopped();
    if (!transmit()) return stopped();

    ledger_.edit(endpoint_);
    role.set_refusal_unsent(false);
    for (const v1::Link& sent : update.new_links()) {
      role.set_has_had_link(true);
      mark_sent_to_subscriber(ledger_, ledger_.link(sent.id()));
    }
    return complete ? Progress::done : Progress::more;
  }

  bool transmit() {
    const auto sent = packet_.send(ledger_, client_);
    failed_ = !sent && sent.error().code != Code::closed;
    return sent.value_or(false);
  }
  [[nodiscard]] Progress stopped() const {
    return failed_ ? Progress::failed : Progress::held_back;
  }

  Ledger& ledger_;
  Client& client_;
  Endpoint& endpoint_;
  Allowance allowance_;
  OutgoingPacket packet_;
  /// Of the buffers' descriptions.
  std::size_t bytes_ = 0;
  bool failed_ = false;
};

void write_counters(const Ledger& ledger, const Client& client, const Endpoint& publisher) {
  Id unsent = 0;
  std::uint32_t served = 0;
  for (const Id id : publisher.links) {
    const state::Link& link = ledger.link(id).record;
    if (link.publisher_unsent()) unsent = id;
    const bool leaving = ledger.endpoint(link.subscriber()).record.subscriber().leaving();
    if (!link.paused() && !leaving) ++served;
  }
  auto& counters = client.page().publishers.at(publisher.record.publisher().counter_slot());
  counters.unsent_link = unsent;
  counters.subscribers = served;
}

Progress bring_up_to_date(Ledger& ledger, Client& client, Endpoint& endpoint) {
  Progress progress = Progress::more;
  while (progress == Progress::more) progress = Update(ledger, client, endpoint).send();
  return progress;
}

Failure stalled(const Client& client) {
  return fail(Code::client_stalled, label(client),
              " has not read the descriptors that it was sent. Read fd.sock, then call again");
}

}  // namespace

bool send_welcome(Ledger& ledger, Client& client) {
  OutgoingPacket packet;
  v1::Welcome& welcome = *packet.message.mutable_welcome();
  welcome.set_cookie(client.record.cookie());
  welcome.set_client_id(client.id());
  welcome.set_abi_version(abi::version);
  packet.add(Cargo::link, client.page_fd.get());
  return packet.send(ledger, client).value_or(false);
}

void refuse_connection(int socket, const Error& error) {
  v1::Delivery delivery;
  *delivery.mutable_refusal() = to_proto(error);
  std::ignore = send_packet(socket, delivery.SerializeAsString());
}

Result<> check_reading(Ledger& ledger, Client& client) {
  if (!Allowance(ledger, client).has_room_for_reply()) return stalled(client);
  return {};
}

Result<> send_reply_fds(Ledger& ledger, Client& client, std::uint64_t request_id,
                        const Buffer* buffer, bool writable, const std::string& reply) {
  OutgoingPacket packet;
  packet.message.mutable_reply()->set_request_id(request_id);
  packet.message.mutable_reply()->set_reply(reply);
  if (buffer != nullptr && writable && buffer->memory.capabilities().has_fds) {
    for (const auto& segment : buffer->memory.segments())
      packet.add(Cargo::reply, segment.fd.get());
  } else if (buffer != nullptr) {
    TH_TRY(packet.add(Cargo::reply, buffer->memory, {writable}));
  }
  TH_ASSIGN(const bool sent, packet.send(ledger, client));
  if (!sent) return stalled(client);
  return {};
}

void send_subscriber_updates(Ledger& ledger, Client& client) {
  const std::size_t sent = std::erase_if(client.due, [&](Id id) {
    Endpoint& endpoint = ledger.endpoint(id);
    return endpoint.record.has_subscriber() &&
           bring_up_to_date(ledger, client, endpoint) == Progress::done;
  });
  if (sent > 0) ++client.page().posted;
}

bool send_updates(Ledger& ledger, Client& client) {
  bool failed = false;
  std::erase_if(client.due, [&](Id id) {
    Endpoint& endpoint = ledger.endpoint(id);
    const Progress progress = bring_up_to_date(ledger, client, endpoint);
    if (endpoint.record.has_publisher()) write_counters(ledger, client, endpoint);
    failed = failed || progress == Progress::failed;
    return progress == Progress::done;
  });
  // Its question stays open. An empty answer would only have it ask again, without end.
  if (failed && client.asked_for_more && client.unread.packets == 0) return false;
  const bool knew = client.held_back && !client.asked_for_more;
  client.asked_for_more = false;
  client.held_back = !client.due.empty();
  client.page().held_back = client.held_back ? 1 : 0;
  ++client.page().posted;
  // It may have read its socket empty before the flag was set, and gone back to sleep.
  if (client.held_back && !knew) send_retry(ledger, client);
  return !failed;
}

void send_retry(Ledger& ledger, Client& client) {
  OutgoingPacket packet;
  packet.message.mutable_retry();
  client.wants_retry = false;
  // A client with this much unread has reason enough to look.
  if (Allowance(ledger, client).has_room_for_update()) std::ignore = packet.send(ledger, client);
}

}  // namespace tensorheap::daemon
