#include "service/deliveries.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "os/unix_socket.hpp"
#include "proto/convert.hpp"
#include "service/allowance.hpp"
#include "streams/pool.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_unread_update_fds = 96;
/// Descriptions stop being added to a packet beyond this.
constexpr std::size_t batch_bytes = 32 << 10;

/// A packet in the making.
struct Parcel {
  v1::Delivery message;
  std::vector<int> fds;
  std::vector<UniqueFd> owned;
  std::size_t room = 0;

  [[nodiscard]] bool fits(std::size_t count) const {
    return fds.size() + count <= room && message.ByteSizeLong() < batch_bytes;
  }
  /// Nothing is added unless all of it is.
  Result<> add(const Memory& memory, std::initializer_list<bool> writable_copies) {
    std::vector<UniqueFd> made;
    for (const bool writable : writable_copies) {
      TH_ASSIGN(auto copies, memory.export_fds(writable));
      std::ranges::move(copies, std::back_inserter(made));
    }
    for (UniqueFd& fd : made) fds.push_back(owned.emplace_back(std::move(fd)).get());
    return {};
  }
};

Result<bool> send_parcel(Ledger& ledger, Client& client, const Parcel& parcel) {
  auto sent = send_packet(client.socket.get(), parcel.message.SerializeAsString(), parcel.fds);
  // A packet without fds counts too, since it takes room that a reply may need.
  if (sent.value_or(false))
    count_unread(ledger, client, std::max<std::size_t>(parcel.fds.size(), 1));
  return sent;
}

void add_link(Ledger& ledger, const Link& link, bool for_publisher, v1::Link& out, Parcel& parcel) {
  const Endpoint& subscriber = ledger.endpoints.at(link.record.subscriber());
  out.set_id(link.id());
  out.set_policy(subscriber.record.subscriber().policy());
  out.set_depth(link.record.depth());
  out.set_hold(subscriber.record.subscriber().hold());
  out.set_queue_capacity(link.record.queue_capacity());
  out.set_return_capacity(abi::return_capacity);
  out.set_peer(for_publisher ? label(ledger.client_of(subscriber)) : link.record.publisher_name());
  parcel.fds.push_back(link.memory.get());
  parcel.fds.push_back((for_publisher ? link.publisher_end : link.subscriber_end).get());
}

void list_subscribers(Ledger& ledger, const Endpoint& publisher, v1::PublisherUpdate& update) {
  for (const Id id : publisher.links) {
    const Endpoint& subscriber = ledger.endpoints.at(ledger.links.at(id).record.subscriber());
    if (subscriber.record.subscriber().publisher() != publisher.id()) continue;
    Demand demand = demand_through(ledger, subscriber);
    std::uint32_t forwarded = 0;
    for (const Share& share : std::span(demand.shares).subspan(1)) forwarded += share.count;
    demand.parties.resize(subscriber.record.parties_size());
    v1::PublisherUpdate::Subscriber& entry = *update.add_subscribers();
    entry.set_link(id);
    entry.set_forwarded(forwarded);
    *entry.mutable_needs() = to_proto(merge_needs(demand.parties).value_or(Needs{}));
  }
}

enum class Progress { done, more, stuck };

Progress update_publisher(Ledger& ledger, Client& client, Endpoint& publisher, Parcel& parcel) {
  state::Publisher& role = *publisher.record.mutable_publisher();
  v1::PublisherUpdate& update = *parcel.message.mutable_publisher();
  update.set_id(publisher.id());
  for (const Id id : role.unsent()) {
    const Buffer& buffer = ledger.buffers.at(id);
    const bool writable = !role.fixed() || (contains(buffer.record.writers(), client.id()) &&
                                            !buffer.record.sealed());
    if (!parcel.fits(2 * buffer.record.fd_count()) ||
        !parcel.add(buffer.memory, {writable, false})) {
      break;
    }
    *update.add_new_buffers() = describe(ledger, buffer);
  }
  // A link waits for the buffers that were added for it.
  bool complete = update.new_buffers_size() == role.unsent_size();
  for (const Id id : publisher.links) {
    const Link& link = ledger.links.at(id);
    if (!link.publisher_end) continue;
    complete = complete && parcel.fits(2);
    if (complete) add_link(ledger, link, true, *update.add_new_links(), parcel);
  }
  if (!complete && parcel.fds.empty()) return Progress::stuck;
  *update.mutable_pool() = role.pool();
  list_subscribers(ledger, publisher, update);
  if (!send_parcel(ledger, client, parcel).value_or(false)) return Progress::stuck;

  if (update.new_buffers_size() > 0) {
    ledger.edit(publisher);
    role.mutable_unsent()->erase(role.unsent().begin(),
                                 role.unsent().begin() + update.new_buffers_size());
  }
  for (const v1::Link& link : update.new_links()) {
    ledger.close_end(ledger.links.at(link.id()), FdKey::publisher_end);
  }
  return complete ? Progress::done : Progress::more;
}

Progress update_subscriber(Ledger& ledger, Client& client, Endpoint& subscriber, Parcel& parcel) {
  state::Subscriber& role = *subscriber.record.mutable_subscriber();
  v1::SubscriberUpdate& update = *parcel.message.mutable_subscriber();
  update.set_id(subscriber.id());
  update.set_skipped_frames(role.skipped_frames());
  // A link in an idle client's socket would pin its pool beyond our reach.
  const bool wanted =
      role.policy() == v1::LOSSLESS || !role.has_had_link() || client.asked_for_more;
  bool complete = true;
  for (const Id id : subscriber.links) {
    const Link& link = ledger.links.at(id);
    if (!link.subscriber_end) continue;
    complete = complete && wanted && parcel.fits(2);
    if (complete) add_link(ledger, link, false, *update.add_new_links(), parcel);
  }
  while (!subscriber.to_commit.empty() && parcel.fits(1)) {
    const Buffer* buffer = find(ledger.buffers, subscriber.to_commit.back());
    if (buffer != nullptr && parcel.add(buffer->memory, {false})) {
      update.add_commit(buffer->record.capacity());
    }
    subscriber.to_commit.pop_back();
  }
  complete = complete && subscriber.to_commit.empty();
  if (role.refusal_unsent()) *update.mutable_refusal() = role.refusal();
  if (parcel.fds.empty() && !update.has_refusal()) {
    return complete ? Progress::done : Progress::stuck;
  }
  if (!send_parcel(ledger, client, parcel).value_or(false)) return Progress::stuck;

  ledger.edit(subscriber);
  role.set_refusal_unsent(false);
  for (const v1::Link& sent : update.new_links()) {
    role.set_has_had_link(true);
    Link& link = ledger.links.at(sent.id());
    ledger.close_end(link, FdKey::subscriber_end);
    if (link.record.publisher() == 0) ledger.erase(link);
  }
  return complete ? Progress::done : Progress::more;
}

bool bring_up_to_date(Ledger& ledger, Client& client, Endpoint& endpoint) {
  Progress progress = Progress::more;
  while (progress == Progress::more) {
    Parcel parcel{.room = room_for(ledger, client, max_unread_update_fds)};
    if (parcel.room == 0) return false;
    progress = endpoint.record.has_publisher()
                   ? update_publisher(ledger, client, endpoint, parcel)
                   : update_subscriber(ledger, client, endpoint, parcel);
  }
  return progress == Progress::done;
}

Failure stalled(const Client& client) {
  return fail(Code::client_stalled, label(client),
              " has not read the descriptors that it was sent. Read fd.sock, then call again");
}

}  // namespace

Result<> check_reading(Ledger& ledger, Client& client) {
  if (room_for(ledger, client, max_unread_fds) < max_planes) return stalled(client);
  return {};
}

Result<> send_reply_fds(Ledger& ledger, Client& client, std::uint64_t request_id,
                        const Buffer* buffer, bool writable, const std::string& reply) {
  Parcel parcel;
  parcel.message.mutable_reply()->set_request_id(request_id);
  parcel.message.mutable_reply()->set_reply(reply);
  if (buffer != nullptr && writable && buffer->memory.kind() != MemoryKind::hardware_buffer) {
    for (const auto& segment : buffer->memory.segments()) parcel.fds.push_back(segment.fd.get());
  } else if (buffer != nullptr) {
    TH_TRY(parcel.add(buffer->memory, {writable}));
  }
  TH_ASSIGN(const bool sent, send_parcel(ledger, client, parcel));
  if (!sent) return stalled(client);
  return {};
}

void send_updates(Ledger& ledger, Client& client) {
  std::erase_if(client.due,
                [&](Id id) { return bring_up_to_date(ledger, client, ledger.endpoints.at(id)); });
  const bool knew = client.held_back && !client.asked_for_more;
  client.asked_for_more = false;
  client.held_back = !client.due.empty();
  client.page().held_back = client.held_back ? 1 : 0;
  ++client.page().posted;
  // It may have read its socket empty before the flag was set, and gone back to sleep.
  if (client.held_back && !knew) send_retry(ledger, client);
}

void send_retry(Ledger& ledger, Client& client) {
  Parcel parcel;
  parcel.message.mutable_retry();
  client.wants_retry = false;
  if (room_for(ledger, client, max_unread_fds - max_planes) > 0)
    std::ignore = send_parcel(ledger, client, parcel);
}

}  // namespace tensorheap::daemon
