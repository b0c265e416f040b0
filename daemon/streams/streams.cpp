#include "streams/streams.hpp"

#include "error/fail.hpp"
#include "ledger/limits.hpp"
#include "ledger/sharing.hpp"
#include "proto/convert.hpp"
#include "streams/links.hpp"
#include "streams/pool.hpp"

namespace tensorheap::daemon {
namespace {

Result<> check_range(std::string_view what, std::uint64_t value, std::uint64_t most) {
  if (value >= 1 && value <= most) return {};
  return fail(Code::invalid_argument, what, " must be from 1 to ", most, ", not ", value);
}

void set_publisher(Endpoint& subscriber, Id publisher) {
  subscriber.record.mutable_subscriber()->set_publisher(publisher);
}

void announce_endpoint(Ledger& ledger, v1::Event::Kind kind, const Endpoint& endpoint) {
  const Client& client = ledger.client_of(endpoint);
  if (v1::Event* event = ledger.announce(kind, client.id(), client.uid())) {
    event->set_name(endpoint.record.stream());
  }
}

template <typename Request>
Result<Endpoint> draft_endpoint(Ledger& ledger, Stock& stock, const Client& client,
                                const Request& request, std::string_view role) {
  TH_TRY(check_public_name(request.name(), "a stream's name"));
  const std::size_t layout_bytes = request.layout().ByteSizeLong();
  if (layout_bytes > max_stream_layout_bytes) {
    return fail(Code::too_large, "a stream's layout, with its quantization, can take at most ",
                human_size(max_stream_layout_bytes));
  }
  if (const auto room =
          check_quotas(ledger, client.payer(), {.streams = 1, .record_bytes = layout_bytes});
      !room) {
    return fail(room.error().code, "cannot add a ", role, ": ", room.error().message);
  }
  TH_ASSIGN(const auto parties,
            parties_of(ledger, concat(role, ' ', label(client)), request.requirements()));
  TH_TRY(merge_needs(parties));
  Endpoint endpoint;
  endpoint.record.set_id(stock.new_id());
  endpoint.record.set_client(client.id());
  endpoint.record.set_stream(request.name());
  if (request.has_layout()) {
    TH_TRY(complete(from_proto(request.layout())));
    *endpoint.record.mutable_layout() = request.layout();
  }
  for (const Party& party : parties) {
    state::Party& saved = *endpoint.record.add_parties();
    saved.set_name(party.name);
    *saved.mutable_needs() = to_proto(party.needs);
  }
  return endpoint;
}

Result<std::uint32_t> free_counter_slot(const Ledger& ledger, const Client& client) {
  std::set<std::uint32_t> taken;
  for (const Id id : client.endpoints) {
    const state::Endpoint& record = ledger.endpoints.at(id).record;
    if (record.has_publisher()) taken.insert(record.publisher().counter_slot());
  }
  for (std::uint32_t slot = 0; slot < abi::max_publishers; ++slot) {
    if (!taken.contains(slot)) return slot;
  }
  return fail(Code::too_large, "a client can have at most ", abi::max_publishers, " publishers");
}

Result<> name_fixed_pool(Ledger& ledger, const Client& client, const v1::PublishRequest& request,
                         state::Publisher& role) {
  TH_TRY(check_range("the size of a given pool", request.pool_size(), abi::max_depth));
  for (const std::string& id : request.pool()) {
    TH_ASSIGN(const Buffer* buffer, held_buffer(ledger, client, id));
    if (buffer->record.pool_of() != 0 || contains(role.pool(), buffer->id())) {
      return fail(Code::busy, "buffer ", id, " is in a pool already");
    }
    if (!matches(layout_of(*buffer), from_proto(request.layout())) ||
        buffer->record.layout().size() > max_stream_layout_bytes) {
      return fail(Code::layout_mismatch, "buffer ", id, " is ", to_string(layout_of(*buffer)),
                  ", which does not match the stream's ", to_string(from_proto(request.layout())));
    }
    role.add_pool(buffer->id());
  }
  role.set_fixed(true);
  role.set_hold(request.pool_size());
  return {};
}

/// Links a new publisher to those who wait for it. One that it cannot serve is told why, and
/// does not keep the stream from starting.
Result<> start_stream(Ledger& ledger, Stock& stock, Endpoint& publisher) {
  TH_TRY(check_agreement(ledger, publisher));
  std::map<Id, Link> admitted;
  std::map<Id, Error> refused;
  const auto refuse = [&](Id id, const Error& error) {
    set_publisher(ledger.endpoints.at(id), 0);
    admitted.erase(id);
    refused[id] = error;
  };
  const auto admit = [&](Endpoint& subscriber) -> Result<> {
    TH_TRY(check_admission(ledger, publisher, subscriber));
    set_publisher(subscriber, publisher.id());
    TH_TRY(check_agreement(ledger, publisher));
    TH_ASSIGN(admitted[subscriber.id()], prepare_link(ledger, publisher, subscriber));
    return {};
  };
  for (const Id id : ledger.streams.at(publisher.record.stream()).subscribers) {
    if (const auto outcome = admit(ledger.endpoints.at(id)); !outcome) refuse(id, outcome.error());
  }
  PoolPlan plan(ledger, stock);
  for (auto outcome = plan.add(publisher); !outcome; outcome = plan.add(publisher)) {
    if (stock.waiting() || !admitted.contains(plan.culprit())) {
      for (const auto& entry : admitted) set_publisher(ledger.endpoints.at(entry.first), 0);
      return outcome;
    }
    refuse(plan.culprit(), outcome.error());
  }
  plan.apply();
  for (auto& entry : admitted) start_link(ledger, std::move(entry.second));
  for (const auto& [id, error] : refused) {
    Endpoint& subscriber = ledger.endpoints.at(id);
    state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
    *role.mutable_refusal() = to_proto(error);
    role.set_refusal_unsent(true);
    ledger.mark_due(subscriber);
  }
  return {};
}

/// Grows the publisher's pool, and those of the streams that are forwarded to it.
Result<> grow_pools(Ledger& ledger, Stock& stock, Endpoint& publisher) {
  PoolPlan plan(ledger, stock);
  for (Endpoint* source : with_sources(ledger, publisher)) TH_TRY(plan.add(*source));
  plan.apply();
  return {};
}

Result<> join_stream(Ledger& ledger, Stock& stock, Endpoint& publisher, Endpoint& subscriber) {
  TH_TRY(check_admission(ledger, publisher, subscriber));
  TH_ASSIGN(Link link, prepare_link(ledger, publisher, subscriber));
  set_publisher(subscriber, publisher.id());
  TH_TRY(grow_pools(ledger, stock, publisher));
  start_link(ledger, std::move(link));
  for (const Id id : publisher.record.publisher().unsent()) {
    const Buffer& buffer = ledger.buffers.at(id);
    if (buffer.record.share_of() == subscriber.id() && buffer.memory.kind() == MemoryKind::memfd) {
      subscriber.to_commit.push_back(id);
    }
  }
  return {};
}

void close_publisher(Ledger& ledger, Endpoint& publisher) {
  const std::vector<Endpoint*> sources = with_sources(ledger, publisher);
  for (const Id id : ledger.streams.at(publisher.record.stream()).subscribers) {
    state::Subscriber& role = *ledger.edit(ledger.endpoints.at(id)).mutable_subscriber();
    role.set_publisher(0);
    if (!role.refusal_unsent()) role.clear_refusal();
  }
  for (const Id id : ledger.client_of(publisher).endpoints) {
    Endpoint& other = ledger.endpoints.at(id);
    if (!contains(other.record.subscriber().forwards_to(), publisher.id())) continue;
    remove_id(*ledger.edit(other).mutable_subscriber()->mutable_forwards_to(), publisher.id());
  }
  while (!publisher.links.empty()) orphan_link(ledger, ledger.links.at(*publisher.links.begin()));
  empty_pool(ledger, publisher);
  for (Endpoint* source : sources) shrink_pool(ledger, *source);
  announce_endpoint(ledger, v1::Event::UNPUBLISHED, publisher);
}

void close_subscriber(Ledger& ledger, Endpoint& subscriber) {
  while (!subscriber.links.empty()) ledger.erase(ledger.links.at(*subscriber.links.begin()));
  if (Endpoint* publisher = find(ledger.endpoints, subscriber.record.subscriber().publisher())) {
    const std::vector<Endpoint*> sources = with_sources(ledger, *publisher);
    set_publisher(subscriber, 0);
    for (Endpoint* source : sources) shrink_pool(ledger, *source);
  }
  announce_endpoint(ledger, v1::Event::UNSUBSCRIBED, subscriber);
}

Endpoint* own_endpoint(Ledger& ledger, const Client& client, Id id) {
  return client.endpoints.contains(id) ? &ledger.endpoints.at(id) : nullptr;
}

}  // namespace

Result<Endpoint*> publish(Ledger& ledger, Stock& stock, Client& client,
                          const v1::PublishRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_endpoint(ledger, stock, client, request, "publisher"));
  TH_TRY(check_may_name(ledger, client, request.name()));
  if (const auto stream = ledger.streams.find(request.name());
      stream != ledger.streams.end() && stream->second.publisher != 0) {
    const Client& rival = ledger.client_of(ledger.endpoints.at(stream->second.publisher));
    return fail(Code::already_published, "the stream ", quote(request.name()),
                " already has a publisher, ", label_for(ledger, client, rival),
                ". Close that one, or use another name");
  }
  TH_TRY(check_range("a publisher's hold", request.hold(), abi::max_hold));
  if (!v1::PublishRequest::Lossless_IsValid(request.lossless()) ||
      (request.forward_only() && !request.pool().empty())) {
    return fail(Code::invalid_argument, "the publisher's options contradict each other");
  }
  state::Publisher& role = *draft.record.mutable_publisher();
  role.set_hold(request.hold());
  role.set_lossless(request.lossless());
  role.set_forward_only(request.forward_only());
  role.set_max_pool(request.max_pool());
  TH_ASSIGN(const std::uint32_t slot, free_counter_slot(ledger, client));
  role.set_counter_slot(slot);
  if (!request.pool().empty()) TH_TRY(name_fixed_pool(ledger, client, request, role));

  Endpoint& publisher = ledger.add(std::move(draft));
  if (const auto started = start_stream(ledger, stock, publisher); !started) {
    ledger.erase(publisher);
    return Failure(started.error());
  }
  for (const std::string& id : request.pool()) {
    Buffer& buffer = *find_buffer(ledger, id);
    end_caching(ledger, buffer);
    buffer.record.set_pool_of(publisher.id());
    buffer.record.set_share_of(publisher.id());
    reconsider(ledger, buffer);
    publisher.record.mutable_publisher()->add_unsent(buffer.id());
  }
  announce_endpoint(ledger, v1::Event::PUBLISHED, publisher);
  return &publisher;
}

Result<Endpoint*> subscribe(Ledger& ledger, Stock& stock, Client& client,
                            const v1::SubscribeRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_endpoint(ledger, stock, client, request, "subscriber"));
  TH_TRY(check_range("a subscriber's depth", request.depth(), abi::max_depth));
  TH_TRY(check_range("a subscriber's hold", request.hold(), abi::max_hold));
  if (!v1::Policy_IsValid(request.policy())) return fail(Code::invalid_argument, "unknown policy");
  state::Subscriber& role = *draft.record.mutable_subscriber();
  role.set_policy(request.policy());
  role.set_depth(request.depth());
  role.set_hold(request.hold());

  Endpoint& subscriber = ledger.add(std::move(draft));
  const Stream& stream = ledger.streams.at(request.name());
  Result<> joined;
  // Those who wait count for each user, so that nobody can take the places of others.
  const auto same_user = [&](Id id) {
    return ledger.client_of(ledger.endpoints.at(id)).uid() == client.uid();
  };
  if (std::cmp_greater(std::ranges::count_if(stream.subscribers, same_user), max_subscribers)) {
    joined = too_many_subscribers();
  } else if (Endpoint* publisher = find(ledger.endpoints, stream.publisher)) {
    joined = join_stream(ledger, stock, *publisher, subscriber);
  }
  if (!joined) {
    ledger.erase(subscriber);
    return Failure(joined.error());
  }
  announce_endpoint(ledger, v1::Event::SUBSCRIBED, subscriber);
  return &subscriber;
}

Result<> forward(Ledger& ledger, Stock& stock, Client& client, const v1::ForwardRequest& request) {
  Endpoint* subscriber = own_endpoint(ledger, client, request.subscriber());
  const Endpoint* publisher = own_endpoint(ledger, client, request.publisher());
  if (subscriber == nullptr || !subscriber->record.has_subscriber() || publisher == nullptr ||
      !publisher->record.has_publisher()) {
    return fail(Code::not_found, "forwarding needs a subscriber and a publisher of this client");
  }
  if (subscriber->record.stream() == publisher->record.stream()) {
    return fail(Code::invalid_argument, "a frame cannot be forwarded to the stream it came from");
  }
  state::Subscriber& role = *ledger.edit(*subscriber).mutable_subscriber();
  if (contains(role.forwards_to(), publisher->id())) return {};
  role.add_forwards_to(publisher->id());
  Endpoint* source = find(ledger.endpoints, role.publisher());
  auto grown = source == nullptr ? Result<>() : grow_pools(ledger, stock, *source);
  if (!grown) role.mutable_forwards_to()->RemoveLast();
  return grown;
}

Result<> renew_pool(Ledger& ledger, Stock& stock, Client& client, Id id) {
  Endpoint* publisher = own_endpoint(ledger, client, id);
  if (publisher == nullptr || !publisher->record.has_publisher()) return {};
  if (publisher->record.publisher().fixed()) return {};
  // First, so that the old pool does not count against the new one.
  empty_pool(ledger, *publisher);
  PoolPlan plan(ledger, stock);
  TH_TRY(plan.add(*publisher));
  plan.apply();
  return {};
}

void close_endpoint(Ledger& ledger, Client& client, Id id) {
  Endpoint* endpoint = own_endpoint(ledger, client, id);
  if (endpoint == nullptr) return;
  if (endpoint->record.has_publisher()) {
    close_publisher(ledger, *endpoint);
  } else {
    close_subscriber(ledger, *endpoint);
  }
  ledger.erase(*endpoint);
}

void end_client(Ledger& ledger, Client& client) {
  if (v1::Event* event = ledger.announce(v1::Event::DISCONNECTED, client.id(), client.uid())) {
    event->set_size(ledger.accounts.of_client(client.id()).total.bytes);
  }
  while (!client.endpoints.empty()) close_endpoint(ledger, client, *client.endpoints.begin());
  release_all(ledger, client);
  ledger.erase(client);
}

}  // namespace tensorheap::daemon
