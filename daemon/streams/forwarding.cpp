#include "streams/forwarding.hpp"

#include "error/fail.hpp"
#include "streams/admission.hpp"
#include "streams/driver_loans.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"

namespace tensorheap::daemon {
namespace {

Result<> check_forward(const Ledger& ledger, const Client& client, Pair pair) {
  if (!client.endpoints.contains(pair.subscriber) || !client.endpoints.contains(pair.publisher) ||
      !ledger.endpoint(pair.subscriber).record.has_subscriber() ||
      !ledger.endpoint(pair.publisher).record.has_publisher()) {
    return fail(Code::not_found, "forwarding needs a subscriber and a publisher of this client");
  }
  const Endpoint& stage = ledger.endpoint(pair.subscriber);
  const Endpoint& publisher = ledger.endpoint(pair.publisher);
  if (publisher.in_service()) {
    return fail(Code::invalid_argument, "a frame is lent to a service, and not forwarded to it");
  }
  if (!is_named_by(publisher, stage)) return {};
  if (!stage.record.subscriber().pattern()) {
    return fail(Code::invalid_argument, "a frame cannot be forwarded to the stream it came from");
  }
  return fail(Code::invalid_argument, "frames of the pattern ", quote(stage.record.stream()),
              " cannot be forwarded to ", quote(publisher.record.stream()),
              ", which matches it, since they would come round again. Use a name that does not");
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

}  // namespace tensorheap::daemon
