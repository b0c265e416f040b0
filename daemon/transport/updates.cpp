#include "transport/updates.hpp"

#include "ledger/buffers.hpp"
#include "link/ring.hpp"
#include "proto/convert.hpp"
#include "streams/demand.hpp"
#include "streams/links.hpp"
#include "streams/refusals.hpp"
#include "streams/retaining.hpp"
#include "streams/services.hpp"
#include "transport/outgoing_packet.hpp"

namespace tensorheap::daemon {
namespace {

/// Descriptions stop being added to a packet beyond this.
constexpr std::size_t batch_bytes = 32 << 10;
constexpr int max_commits_per_packet = 16;
/// For each endpoint of a client: how many links it is sent that it has not asked for.
constexpr std::size_t max_unasked_links = 16;
constexpr std::size_t fds_per_link = 2;
/// What a packet keeps free for a refusal, and for the rest of its update.
constexpr std::size_t spare_bytes = 16 << 10;

v1::Link describe_link(const Ledger& ledger, const Link& link, const Endpoint& receiver) {
  const state::Link& record = link.record;
  const Endpoint& subscriber = ledger.endpoint(record.subscriber());
  const state::Subscriber& role = subscriber.record.subscriber();
  v1::Link out;
  out.set_id(link.id());
  out.set_revision(record.revision());
  out.set_policy(role.policy());
  out.set_depth(record.depth());
  out.set_hold(role.hold());
  out.set_queue_capacity(record.queue_capacity());
  out.set_return_capacity(abi::return_capacity);
  out.set_stream(record.stream());
  out.set_epoch(record.epoch());
  out.set_shared(record.shared());
  out.set_group(role.group_number());
  out.set_starts_with_retained(record.starts_with_retained());
  const bool to_worker =
      receiver.record.has_publisher() == (receiver.record.channel() == v1::REPLIES);
  out.set_peer_id(to_worker ? record.caller() : record.worker());
  if (receiver.record.has_publisher()) {
    out.set_peer(label(ledger.client_of(subscriber)));
    if (receiver.record.channel() == v1::REQUESTS && subscriber.record.has_layout()) {
      *out.mutable_layout() = subscriber.record.layout();
    }
    return out;
  }
  out.set_peer(record.publisher_name());
  if (!record.layout().empty())
    std::ignore = out.mutable_layout()->ParseFromString(record.layout());
  if (!link.ended() && ledger.endpoint(record.publisher()).record.has_layout()) {
    *out.mutable_layout() = ledger.endpoint(record.publisher()).record.layout();
  }
  return out;
}

/// Each side of a service must be ready for the reply before it hears of a link for requests.
bool waits_for_reply_link(const Ledger& ledger, const Link& link, const Endpoint& receiver) {
  const Id opposite = receiver.record.channel() == v1::REQUESTS ? opposite_link(ledger, link) : 0;
  if (opposite == 0) return false;
  const state::Link& replies = ledger.link(opposite).record;
  if (receiver.record.has_publisher()) return replies.subscriber_unsent();
  return replies.publisher_unsent() ||
         !ledger.endpoint(replies.publisher()).record.publisher().unsent().empty();
}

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

  /// Appends the publisher's unsent links, in order of id, as far as they fit. True if all do.
  bool choose_links(v1::PublisherUpdate& update) {
    for (const Id id : endpoint_.links) {
      const Link& link = ledger_.link(id);
      if (!link.publisher_end) continue;
      if (waits_for_reply_link(ledger_, link, endpoint_) || !take(Cargo::link, fds_per_link)) {
        return false;
      }
      const v1::Link& added = *update.add_new_links() = describe_link(ledger_, link, endpoint_);
      bytes_ += added.layout().ByteSizeLong();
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
    *update.mutable_pool_needs() = endpoint_.record.publisher().pool_needs();
    for (const Id id : endpoint_.links) {
      const Endpoint& subscriber = ledger_.endpoint(ledger_.link(id).record.subscriber());
      const Terms terms = terms_of(topology, endpoint_, subscriber);
      v1::PublisherUpdate::Subscriber& entry = *update.add_subscribers();
      entry.set_link(id);
      *entry.mutable_needs() = to_proto(needs_of(subscriber));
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
    bool complete = role.revision() == 0 || choose_links(update);
    complete = add_buffers(update) && complete;
    if (role.revision() == 0) complete = complete && choose_links(update);
    for (const v1::Link& chosen : update.new_links()) {
      packet_.add(Cargo::link, ledger_.link(chosen.id()).memory.get());
      packet_.add(Cargo::link, ledger_.link(chosen.id()).publisher_end.get());
    }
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
    for (const v1::Link& sent : update.new_links()) {
      ledger_.close_end(ledger_.link(sent.id()), FdKey::publisher_end);
    }
    return complete ? Progress::done : Progress::more;
  }

  /// A link in an idle client's socket pins its publisher's pool, unless the daemon can take it
  /// back. So a `latest` subscriber has to ask for the others.
  [[nodiscard]] bool may_send(const Link& link) const {
    const state::Subscriber& role = endpoint_.record.subscriber();
    if (waits_for_reply_link(ledger_, link, endpoint_)) return false;
    if (role.policy() == v1::LOSSLESS || !role.has_had_link()) return true;
    if (!is_claimable(ledger_, link.record)) return client_.asked_for_more;
    return allowance_.used(Cargo::link) <
           max_unasked_links * fds_per_link * client_.endpoints.size();
  }

  /// Frames sent after this look come on the link, so the publisher must know of it by then.
  Result<std::optional<Packet>> look_at_retained(const Link& link) {
    if (!link.record.starts_with_retained() || link.ended()) return std::nullopt;
    if (link.record.publisher_unsent()) {
      const Endpoint& publisher = ledger_.endpoint(link.record.publisher());
      write_counters(ledger_, ledger_.client_of(publisher), publisher);
      ++ledger_.client_of(publisher).page().posted;
    }
    return peek_retained(ledger_, link);
  }

  /// False if it does not fit.
  bool add_subscribers_link(const Link& link, v1::SubscriberUpdate& update) {
    auto retained = look_at_retained(link);
    failed_ = !retained;
    if (failed_) return false;
    v1::Link described = describe_link(ledger_, link, endpoint_);
    Packet frames = std::move(*retained).value_or(Packet{});
    if (bytes_ + described.ByteSizeLong() + frames.bytes.size() + spare_bytes >
        abi::max_packet_bytes) {
      if (bytes_ > 0) return false;
      // The publisher queues them in its next call.
      frames = {};
    }
    if (!take(Cargo::link, fds_per_link + frames.fds.size())) return false;
    described.set_retained(std::move(frames.bytes));
    described.set_retained_fds(static_cast<std::uint32_t>(frames.fds.size()));
    packet_.add(Cargo::link, link.memory.get());
    packet_.add(Cargo::link, link.subscriber_end.get());
    for (UniqueFd& fd : frames.fds) packet_.add(Cargo::link, std::move(fd));
    bytes_ += (*update.add_new_links() = std::move(described)).ByteSizeLong();
    return true;
  }

  /// A subscriber that has one link sleeps on that, and not on its sockets.
  void wake_sleepers() const {
    ++client_.page().posted;
    for (const Id id : endpoint_.links) wake_futex_sleepers(ledger_.link(id).shared());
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
      complete = complete && may_send(link) && add_subscribers_link(link, update);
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
    if (!packet_.has_fds() && !update.has_refusal() && !endpoint_.must_wake) {
      return complete ? Progress::done : stopped();
    }
    if (!transmit()) return stopped();

    ledger_.edit(endpoint_);
    endpoint_.must_wake = false;
    if (update.has_refusal()) mark_refusal_sent(ledger_, endpoint_);
    wake_sleepers();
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
  /// Of the descriptions of buffers and links.
  std::size_t bytes_ = 0;
  bool failed_ = false;
};

}  // namespace

void write_counters(const Ledger& ledger, const Client& client, const Endpoint& publisher) {
  Id unsent = 0;
  std::uint32_t alone = 0;
  std::set<std::uint64_t> groups;
  for (const Id id : publisher.links) {
    const state::Link& link = ledger.link(id).record;
    if (link.publisher_unsent()) unsent = id;
    const state::Subscriber& role = ledger.endpoint(link.subscriber()).record.subscriber();
    if (link.paused() || role.leaving()) continue;
    if (role.group_number() == 0) ++alone;
    if (role.group_number() != 0) groups.insert(role.group_number());
  }
  auto& counters = client.page().publishers.at(publisher.record.publisher().counter_slot());
  counters.unsent_link = unsent;
  counters.subscribers = alone + static_cast<std::uint32_t>(groups.size());
}

Progress bring_up_to_date(Ledger& ledger, Client& client, Endpoint& endpoint) {
  // It makes no more calls, so whatever it was sent would lie unread.
  if (endpoint.record.publisher().finished()) return Progress::done;
  Progress progress = Progress::more;
  while (progress == Progress::more) progress = Update(ledger, client, endpoint).send();
  return progress;
}

}  // namespace tensorheap::daemon
