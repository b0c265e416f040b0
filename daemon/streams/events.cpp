#include "streams/events.hpp"

namespace tensorheap::daemon {
namespace {

struct KindByRole {
  v1::Event::Kind publisher;
  v1::Event::Kind subscriber;
  v1::Event::Kind caller;
  v1::Event::Kind worker;
};

void announce_endpoint(Ledger& ledger, v1::Event::Kind kind, const Endpoint& endpoint) {
  const Client& client = ledger.client_of(endpoint);
  v1::Event* event = ledger.announce(kind, client.id(), client.uid());
  if (event == nullptr) return;
  const state::Endpoint& record = endpoint.record;
  event->set_name(record.stream());
  event->set_group(record.subscriber().group());
  event->set_pattern(record.subscriber().pattern());
  event->set_shared(record.publisher().shared() && !endpoint.in_service());
  event->set_retain(record.publisher().retain());
}

void announce_by_role(Ledger& ledger, const KindByRole& kinds, const Endpoint& endpoint) {
  const bool publishes = endpoint.record.has_publisher();
  if (!endpoint.in_service()) {
    announce_endpoint(ledger, publishes ? kinds.publisher : kinds.subscriber, endpoint);
  } else if (endpoint.record.channel() == v1::REQUESTS) {
    announce_endpoint(ledger, publishes ? kinds.caller : kinds.worker, endpoint);
  }
}

}  // namespace

void announce_joined(Ledger& ledger, const Endpoint& endpoint) {
  announce_by_role(ledger,
                   {v1::Event::PUBLISHED, v1::Event::SUBSCRIBED, v1::Event::CALLER_JOINED,
                    v1::Event::WORKER_JOINED},
                   endpoint);
}

void announce_left(Ledger& ledger, const Endpoint& endpoint) {
  announce_by_role(ledger,
                   {v1::Event::UNPUBLISHED, v1::Event::UNSUBSCRIBED, v1::Event::CALLER_LEFT,
                    v1::Event::WORKER_LEFT},
                   endpoint);
}

void announce_finished(Ledger& ledger, const Endpoint& publisher) {
  announce_endpoint(ledger, v1::Event::FINISHED, publisher);
}

}  // namespace tensorheap::daemon
