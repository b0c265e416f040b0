#include "streams/joining.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "ledger/requests.hpp"
#include "ledger/sharing.hpp"
#include "proto/convert.hpp"
#include "streams/admission.hpp"
#include "streams/driver_loans.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"

namespace tensorheap::daemon {
namespace {

Result<> check_range(std::string_view what, std::uint64_t value, std::uint64_t most) {
  if (value >= 1 && value <= most) return {};
  return fail(Code::invalid_argument, what, " must be from 1 to ", most, ", not ", value);
}

/// What publishers and subscribers have in common. It is not in the ledger.
template <typename Request>
Result<Endpoint> draft_endpoint(Ledger& ledger, const Client& client, const Request& request,
                                std::string_view role) {
  TH_TRY(check_public_name(request.name(), "a stream's name"));
  if (request.layout().ByteSizeLong() > max_stream_layout_bytes) {
    return fail(Code::too_large, "a stream's layout, with its quantization, can take at most ",
                human_size(max_stream_layout_bytes));
  }
  TH_ASSIGN(const auto parties,
            parties_of(ledger, concat(role, ' ', label(client)), request.requirements()));
  TH_TRY(merge_needs(parties));
  Endpoint endpoint;
  endpoint.record.set_id(ledger.next_id());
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

/// Holds the draft's place in its client's quotas, until Ledger::add() books it.
Result<> charge_draft(Ledger& ledger, Endpoint& draft, std::string_view role) {
  draft.charge = {};
  auto charge = ledger.charge(ledger.client_of(draft).payer(),
                              {.streams = 1, .record_bytes = draft.record.layout().ByteSizeLong()});
  if (!charge)
    return fail(charge.error().code, "cannot add a ", role, ": ", charge.error().message);
  draft.charge = std::move(*charge);
  return {};
}

Result<std::uint32_t> free_counter_slot(const Ledger& ledger, const Client& client) {
  std::set<std::uint32_t> taken;
  for (const Id id : client.endpoints) {
    const state::Endpoint& record = ledger.endpoint(id).record;
    if (record.has_publisher()) taken.insert(record.publisher().counter_slot());
  }
  for (std::uint32_t slot = 0; slot < abi::max_publishers; ++slot) {
    if (!taken.contains(slot)) return slot;
  }
  return fail(Code::too_large, "a client can have at most ", abi::max_publishers, " publishers");
}

class PublishTask final : public Task<Id> {
 public:
  PublishTask(Ledger& ledger, Endpoint draft, std::vector<std::string> given)
      : ledger_(ledger), draft_(std::move(draft)), given_(std::move(given)), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    const Client& client = ledger_.client_of(draft_);
    TH_TRY(charge_draft(ledger_, draft_, "publisher"));
    TH_TRY(check_place_for_publisher(ledger_, client, draft_.record.stream()));
    TH_ASSIGN(const std::uint32_t slot, free_counter_slot(ledger_, client));
    draft_.record.mutable_publisher()->set_counter_slot(slot);
    TH_TRY(find_given_pool(client));
    AdmissionRequest request{.required = {.newcomer = &draft_, .refill = draft_.id()}};
    for (const Id subscriber : audience_of(ledger_, draft_)) {
      request.wishes.push_back({Wish::serve, {draft_.id(), subscriber}});
    }
    return admission_.plan(reservation, std::move(request));
  }

  Result<Id> commit(Reservation& reservation) override {
    const Id id = draft_.id();
    TH_TRY(admission_.commit(reservation, &draft_));
    Endpoint& publisher = ledger_.endpoint(id);
    if (const state::Publisher& role = publisher.record.publisher(); role.fixed()) {
      for (const Id given : role.pool()) {
        Buffer& buffer = ledger_.buffer(given);
        end_caching(ledger_, buffer);
        buffer.record.set_pool_of(id);
        buffer.record.set_share_of(id);
        reconsider(ledger_, buffer);
      }
      send_when_free(ledger_, publisher, role.pool());
    }
    announce_endpoint(ledger_, v1::Event::PUBLISHED, publisher);
    return id;
  }

 private:
  Result<> find_given_pool(const Client& client) {
    state::Publisher& role = *draft_.record.mutable_publisher();
    const Layout layout = from_proto(draft_.record.layout());
    role.clear_pool();
    std::set<Id> seen;
    for (const std::string& id : given_) {
      TH_ASSIGN(const Buffer* buffer, held_buffer(ledger_, client, id));
      if (buffer->record.pool_of() != 0 || !seen.insert(buffer->id()).second) {
        return fail(Code::busy, "buffer ", id, " is in a pool already");
      }
      if (!matches(layout_of(*buffer), layout) ||
          buffer->record.layout().size() > max_stream_layout_bytes) {
        return fail(Code::layout_mismatch, "buffer ", id, " is ", to_string(layout_of(*buffer)),
                    ", which does not match the stream's ", to_string(layout));
      }
      role.add_pool(buffer->id());
      draft_.fds_per_buffer = std::max(draft_.fds_per_buffer, buffer->record.fd_count());
    }
    return {};
  }

  Ledger& ledger_;
  Endpoint draft_;
  std::vector<std::string> given_;
  Admission admission_;
};

class SubscribeTask final : public Task<Id> {
 public:
  SubscribeTask(Ledger& ledger, Endpoint draft)
      : ledger_(ledger), draft_(std::move(draft)), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    TH_TRY(charge_draft(ledger_, draft_, "subscriber"));
    TH_TRY(check_place_for_subscriber(ledger_, ledger_.client_of(draft_), draft_.record.stream()));
    AdmissionRequest request{.required = {.newcomer = &draft_}};
    for (const Id id : publishers_for(ledger_, draft_)) {
      const Endpoint& publisher = ledger_.endpoint(id);
      TH_TRY(check_may_link(ledger_, publisher, draft_, publisher.links.size()));
      request.required.standings[{id, draft_.id()}] = Standing::served;
    }
    return admission_.plan(reservation, std::move(request));
  }

  Result<Id> commit(Reservation& reservation) override {
    const Id id = draft_.id();
    TH_TRY(admission_.commit(reservation, &draft_));
    announce_endpoint(ledger_, v1::Event::SUBSCRIBED, ledger_.endpoint(id));
    return id;
  }

 private:
  Ledger& ledger_;
  Endpoint draft_;
  Admission admission_;
};

Result<> check_forward(const Ledger& ledger, const Client& client, Pair pair) {
  if (!client.endpoints.contains(pair.subscriber) || !client.endpoints.contains(pair.publisher) ||
      !ledger.endpoint(pair.subscriber).record.has_subscriber() ||
      !ledger.endpoint(pair.publisher).record.has_publisher()) {
    return fail(Code::not_found, "forwarding needs a subscriber and a publisher of this client");
  }
  if (ledger.endpoint(pair.subscriber).record.stream() ==
      ledger.endpoint(pair.publisher).record.stream()) {
    return fail(Code::invalid_argument, "a frame cannot be forwarded to the stream it came from");
  }
  return {};
}

class ForwardTask final : public Task<> {
 public:
  ForwardTask(Ledger& ledger, Id client, Pair pair)
      : ledger_(ledger), client_(client), pair_(pair), admission_(ledger) {}

  Result<> plan(Reservation& reservation) override {
    const Client& client = ledger_.client(client_);
    TH_TRY(check_forward(ledger_, client, pair_));
    const Endpoint& stage = ledger_.endpoint(pair_.subscriber);
    const Endpoint& publisher = ledger_.endpoint(pair_.publisher);
    const auto feeds_publisher = [&](Id id) {
      return contains(ledger_.endpoint(id).record.subscriber().forwards_to(), pair_.publisher);
    };
    AdmissionRequest request;
    if (!feeds_publisher(stage.id())) request.required.forwards = {pair_};
    // Viewers who get no frames yet lose nothing by a pause. Any others were there first.
    if (publisher.record.publisher().forward_only() &&
        std::ranges::none_of(client.endpoints, feeds_publisher)) {
      const Topology topology(ledger_);
      request.may_pause = pausable_viewers(topology, {&publisher}, topology.sources_of(stage));
    }
    return admission_.plan(reservation, std::move(request));
  }

  Result<> commit(Reservation& reservation) override { return admission_.commit(reservation); }

 private:
  Ledger& ledger_;
  Id client_;
  Pair pair_;
  Admission admission_;
};

}  // namespace

Result<TaskPtr<Id>> publish(Ledger& ledger, Client& client, const v1::PublishRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_endpoint(ledger, client, request, "publisher"));
  TH_TRY(check_may_name(ledger, client, request.name()));
  TH_TRY(check_range("a publisher's hold", request.hold(), abi::max_hold));
  const bool given = !request.pool().empty();
  if (!v1::PublishRequest::Lossless_IsValid(request.lossless()) ||
      (request.forward_only() && given)) {
    return fail(Code::invalid_argument, "the publisher's options contradict each other");
  }
  if (given) TH_TRY(check_range("the size of a given pool", request.pool_size(), abi::max_depth));
  state::Publisher& role = *draft.record.mutable_publisher();
  role.set_revision(std::min(request.revision(), abi::revision));
  role.set_fixed(given);
  role.set_hold(given ? request.pool_size() : request.hold());
  role.set_lossless(request.lossless());
  role.set_forward_only(request.forward_only());
  role.set_max_pool(request.max_pool());
  return std::make_unique<PublishTask>(ledger, std::move(draft),
                                       std::vector(request.pool().begin(), request.pool().end()));
}

Result<TaskPtr<Id>> subscribe(Ledger& ledger, Client& client, const v1::SubscribeRequest& request) {
  TH_ASSIGN(Endpoint draft, draft_endpoint(ledger, client, request, "subscriber"));
  TH_TRY(check_range("a subscriber's depth", request.depth(), abi::max_depth));
  TH_TRY(check_range("a subscriber's hold", request.hold(), abi::max_hold));
  if (!v1::Policy_IsValid(request.policy())) return fail(Code::invalid_argument, "unknown policy");
  state::Subscriber& role = *draft.record.mutable_subscriber();
  role.set_revision(std::min(request.revision(), abi::revision));
  role.set_policy(request.policy());
  role.set_depth(request.depth());
  role.set_hold(request.hold());
  return std::make_unique<SubscribeTask>(ledger, std::move(draft));
}

Result<TaskPtr<>> forward(Ledger& ledger, Client& client, const v1::ForwardRequest& request) {
  return std::make_unique<ForwardTask>(ledger, client.id(),
                                       Pair{request.publisher(), request.subscriber()});
}

bool forward_unasked(Ledger& ledger, Client& client, Id subscriber, Id publisher) {
  if (!check_forward(ledger, client, {publisher, subscriber})) return false;
  Endpoint& stage = ledger.endpoint(subscriber);
  const state::Subscriber& role = stage.record.subscriber();
  if (contains(role.forwards_to(), publisher) || contains(role.wants_forwards_to(), publisher)) {
    return false;
  }
  ledger.edit(stage).mutable_subscriber()->add_wants_forwards_to(publisher);
  retry_now(ledger, ledger.endpoint(publisher));
  trace_given_buffers(ledger, ledger.endpoint(publisher));
  return true;
}

void announce_endpoint(Ledger& ledger, v1::Event::Kind kind, const Endpoint& endpoint) {
  const Client& client = ledger.client_of(endpoint);
  if (v1::Event* event = ledger.announce(kind, client.id(), client.uid())) {
    event->set_name(endpoint.record.stream());
  }
}

}  // namespace tensorheap::daemon
