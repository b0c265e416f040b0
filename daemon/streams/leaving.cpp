#include "streams/leaving.hpp"

#include "ledger/buffers.hpp"
#include "ledger/reuse.hpp"
#include "streams/events.hpp"
#include "streams/links.hpp"
#include "streams/pool.hpp"
#include "streams/refusals.hpp"
#include "streams/retaining.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"
#include "streams/services.hpp"

namespace tensorheap::daemon {
namespace {

void shrink_pools(Ledger& ledger, const Endpoints& publishers) {
  for (const Endpoint* one : publishers) shrink_pool(ledger, ledger.endpoint(one->id()));
}

/// The publisher will serve nobody new, so its reasons no longer matter.
void withdraw_refusals(Ledger& ledger, const Endpoint& publisher) {
  for (const Id id : subscribers_by_name(ledger, publisher)) {
    remove_refusal(ledger, ledger.endpoint(id), publisher.id());
  }
}

/// For a live link that its publisher is not to use any more.
void cut_link(Ledger& ledger, Link& link) {
  const Endpoint& publisher = ledger.endpoint(link.record.publisher());
  Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  // A link for requests that has not been sent would now come without the one for replies.
  if (link.record.subscriber_unsent() && publisher.record.channel() == v1::REQUESTS) {
    link.record.set_publisher_unsent(true);
  }
  end_link(ledger, link, abi::gone);
  review_refusals(ledger, subscriber);
  shrink_pools(ledger, Topology(ledger).with_upstream({&publisher}));
}

void mark_leaving(Ledger& ledger, Endpoint& subscriber) {
  ledger.edit(subscriber).mutable_subscriber()->set_leaving(true);
  clear_refusals(ledger, subscriber);
  retire_ended_links(ledger, subscriber, nullptr);
  if (subscriber.record.channel() == v1::REQUESTS && subscriber.record.partner() != 0) {
    withdraw_refusals(ledger, ledger.endpoint(subscriber.record.partner()));
  }
  // It may not have seen them all.
  for (const Id id : subscriber.links) {
    const Link& link = ledger.link(id);
    // The subscriber may have said more itself.
    std::uint32_t still_there = 0;
    link.shared().subscriber_left.compare_exchange_strong(still_there, abi::left);
    if (!link.ended()) ledger.mark_due(ledger.endpoint(link.record.publisher()));
  }
}

/// Before revision 1, a subscriber says only on its link that it is leaving. The publisher can
/// write there too, so another user's is not believed.
void find_leavers(Ledger& ledger, const Endpoint& publisher) {
  const uid_t uid = ledger.client_of(publisher).uid();
  for (const Id id : publisher.links) {
    const Link& link = ledger.link(id);
    Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
    if (subscriber.record.subscriber().revision() == 0 &&
        link.shared().subscriber_left == abi::left &&
        (uid == 0 || uid == ledger.client_of(subscriber).uid())) {
      mark_leaving(ledger, subscriber);
    }
  }
}

void close_publisher(Ledger& ledger, Endpoint& publisher, abi::PublisherStatus status) {
  const Endpoints sources = Topology(ledger).with_upstream({&publisher});
  find_leavers(ledger, publisher);
  for (const Id id : ledger.client_of(publisher).endpoints) {
    if (!ledger.endpoint(id).record.has_subscriber()) continue;
    state::Subscriber& role = *ledger.edit(ledger.endpoint(id)).mutable_subscriber();
    remove_id(*role.mutable_forwards_to(), publisher.id());
    remove_id(*role.mutable_wants_forwards_to(), publisher.id());
  }
  while (!publisher.links.empty()) {
    Link& link = ledger.link(*publisher.links.begin());
    // Nobody is left to take the answers to its requests.
    if (publisher.record.channel() == v1::REQUESTS && link.record.subscriber_unsent()) {
      ledger.erase(link);
    } else {
      end_link(ledger, link, publisher.record.publisher().finished() ? abi::finished : status);
    }
  }
  withdraw_refusals(ledger, publisher);
  if (publisher.retained) empty_socket(publisher.retained.get());
  empty_pool(ledger, publisher);
  shrink_pools(ledger, sources);
}

void close_subscriber(Ledger& ledger, Endpoint& subscriber) {
  const Topology topology(ledger);
  const Endpoints sources = topology.with_upstream(topology.sources_of(subscriber));
  while (!subscriber.links.empty()) {
    Link& link = ledger.link(*subscriber.links.begin());
    warn_of_unmet_link(ledger, link, false);
    ledger.erase(link);
  }
  shrink_pools(ledger, sources);
}

/// One endpoint of a worker or a caller is about to close, which ends the other's part too. If that
/// is a subscriber, it keeps the links that are in use, since it may hold frames.
void leave_service(Ledger& ledger, Endpoint& partner) {
  if (partner.record.has_publisher()) {
    withdraw_refusals(ledger, partner);
    while (!partner.links.empty()) cut_link(ledger, ledger.link(*partner.links.begin()));
    return;
  }
  for (const auto& [publisher, id] : std::map(partner.sources)) {
    Link& link = ledger.link(id);
    if (link.record.publisher_unsent() || link.record.subscriber_unsent()) cut_link(ledger, link);
  }
  mark_leaving(ledger, partner);
}

Endpoint* own_publisher(Ledger& ledger, const Client& client, Id id) {
  Endpoint* endpoint = client.endpoints.contains(id) ? &ledger.endpoint(id) : nullptr;
  return endpoint != nullptr && endpoint->record.has_publisher() ? endpoint : nullptr;
}

}  // namespace

bool close_endpoint(Ledger& ledger, Client& client, Id id, abi::PublisherStatus status) {
  if (!client.endpoints.contains(id)) return false;
  Endpoint& endpoint = ledger.endpoint(id);
  if (Endpoint* partner = ledger.find_endpoint(endpoint.record.partner())) {
    leave_service(ledger, *partner);
  }
  if (endpoint.record.has_publisher()) {
    close_publisher(ledger, endpoint, status);
  } else {
    close_subscriber(ledger, endpoint);
  }
  announce_left(ledger, endpoint);
  ledger.erase(endpoint);
  return true;
}

bool begin_leaving(Ledger& ledger, Client& client, Id id) {
  if (!client.endpoints.contains(id)) return false;
  Endpoint& subscriber = ledger.endpoint(id);
  if (!subscriber.record.has_subscriber() || subscriber.record.subscriber().leaving()) return false;
  mark_leaving(ledger, subscriber);
  return true;
}

bool lose_buffer(Ledger& ledger, Client& client, Id id, std::int64_t now_ns) {
  const Buffer* buffer = ledger.find_buffer(id);
  Endpoint* publisher =
      buffer != nullptr ? own_publisher(ledger, client, buffer->record.pool_of()) : nullptr;
  if (publisher == nullptr) return false;
  const state::Publisher& role = publisher->record.publisher();
  if (!role.fixed()) {
    remove_from_pool(ledger, *publisher, {id});
  } else if (contains(role.unsent(), id) || contains(role.withheld(), id) ||
             contains(role.lost(), id)) {
    return false;
  } else {
    ledger.edit(*publisher).mutable_publisher()->add_lost(id);
  }
  retry_after_loss(ledger, *publisher, now_ns);
  return true;
}

bool lose_pool(Ledger& ledger, Client& client, Id id, std::int64_t now_ns) {
  Endpoint* publisher = own_publisher(ledger, client, id);
  if (publisher == nullptr || publisher->record.publisher().fixed()) return false;
  const bool had_any = !publisher->record.publisher().pool().empty();
  empty_pool(ledger, *publisher);
  retry_after_loss(ledger, *publisher, now_ns);
  return had_any;
}

bool lose_link(Ledger& ledger, Client& client, Id id, std::int64_t now_ns) {
  Link* link = ledger.find_link(id);
  Endpoint* publisher =
      link != nullptr ? own_publisher(ledger, client, link->record.publisher()) : nullptr;
  if (publisher == nullptr) return false;
  // As if it had never been sent, so that nothing is kept of it.
  link->record.set_publisher_unsent(true);
  const Id opposite = opposite_link(ledger, *link);
  if (Endpoint* worker = ledger.find_endpoint(link->record.worker())) publisher = worker;
  cut_link(ledger, *link);
  if (opposite != 0) cut_link(ledger, ledger.link(opposite));
  retry_after_loss(ledger, *publisher, now_ns);
  return true;
}

void end_client(Ledger& ledger, Client& client) {
  if (v1::Event* event = ledger.announce(v1::Event::DISCONNECTED, client.id(), client.uid())) {
    event->set_size(ledger.accounts().of_client(client.id()).total.bytes);
  }
  // Publishers first, so that no pool is shrunk once for each of the client's own subscribers.
  for (const Id id : std::set(client.endpoints)) {
    if (ledger.endpoint(id).record.has_publisher()) close_endpoint(ledger, client, id);
  }
  while (!client.endpoints.empty()) close_endpoint(ledger, client, *client.endpoints.begin());
  end_viewing(ledger, client);
  release_all(ledger, client);
  trim_idle(ledger, client, 0);
  ledger.erase(client);
}

}  // namespace tensorheap::daemon
