#include "streams/leaving.hpp"

#include "ledger/buffers.hpp"
#include "streams/joining.hpp"
#include "streams/links.hpp"
#include "streams/pool.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"

namespace tensorheap::daemon {
namespace {

void shrink_pools(Ledger& ledger, const Endpoints& publishers) {
  for (const Endpoint* one : publishers) shrink_pool(ledger, ledger.endpoint(one->id()));
}

void mark_leaving(Ledger& ledger, Endpoint& subscriber) {
  state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
  role.set_leaving(true);
  role.clear_refusal();
  role.set_refusal_unsent(false);
  retire_ended_links(ledger, subscriber);
  // It may not have seen them all.
  for (const Id id : subscriber.links) {
    const Link& link = ledger.link(id);
    link.shared().subscriber_left = 1;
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
    if (subscriber.record.subscriber().revision() == 0 && link.shared().subscriber_left == 1 &&
        (uid == 0 || uid == ledger.client_of(subscriber).uid())) {
      mark_leaving(ledger, subscriber);
    }
  }
}

void close_publisher(Ledger& ledger, Endpoint& publisher, abi::PublisherStatus status) {
  const Endpoints sources = Topology(ledger).with_upstream({&publisher});
  find_leavers(ledger, publisher);
  for (const Id id : audience_of(ledger, publisher)) {
    Endpoint& subscriber = ledger.endpoint(id);
    const state::Subscriber& role = subscriber.record.subscriber();
    if (!role.has_refusal() || role.refusal_unsent()) continue;
    ledger.edit(subscriber).mutable_subscriber()->clear_refusal();
  }
  for (const Id id : ledger.client_of(publisher).endpoints) {
    if (!ledger.endpoint(id).record.has_subscriber()) continue;
    state::Subscriber& role = *ledger.edit(ledger.endpoint(id)).mutable_subscriber();
    remove_id(*role.mutable_forwards_to(), publisher.id());
    remove_id(*role.mutable_wants_forwards_to(), publisher.id());
  }
  while (!publisher.links.empty()) end_link(ledger, ledger.link(*publisher.links.begin()), status);
  empty_pool(ledger, publisher);
  shrink_pools(ledger, sources);
  announce_endpoint(ledger, v1::Event::UNPUBLISHED, publisher);
}

void close_subscriber(Ledger& ledger, Endpoint& subscriber) {
  const Topology topology(ledger);
  const Endpoints sources = topology.with_upstream(topology.sources_of(subscriber));
  while (!subscriber.links.empty()) ledger.erase(ledger.link(*subscriber.links.begin()));
  shrink_pools(ledger, sources);
  announce_endpoint(ledger, v1::Event::UNSUBSCRIBED, subscriber);
}

Endpoint* own_publisher(Ledger& ledger, const Client& client, Id id) {
  Endpoint* endpoint = client.endpoints.contains(id) ? &ledger.endpoint(id) : nullptr;
  return endpoint != nullptr && endpoint->record.has_publisher() ? endpoint : nullptr;
}

}  // namespace

bool close_endpoint(Ledger& ledger, Client& client, Id id, abi::PublisherStatus status) {
  if (!client.endpoints.contains(id)) return false;
  Endpoint& endpoint = ledger.endpoint(id);
  if (endpoint.record.has_publisher()) {
    close_publisher(ledger, endpoint, status);
  } else {
    close_subscriber(ledger, endpoint);
  }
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
  end_link(ledger, *link, abi::gone);
  shrink_pools(ledger, Topology(ledger).with_upstream({publisher}));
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
  release_all(ledger, client);
  ledger.erase(client);
}

}  // namespace tensorheap::daemon
