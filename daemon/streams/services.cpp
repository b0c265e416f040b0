#include "streams/services.hpp"

#include "error/fail.hpp"

namespace tensorheap::daemon {

const Endpoint* partner_of(const Topology& topology, const Endpoint& endpoint) {
  const Endpoint* partner = topology.proposal().newcomer;
  if (endpoint.record.partner() != 0) {
    partner = &topology.endpoint(endpoint.record.partner());
  } else if (partner == nullptr || partner->record.partner() != endpoint.id()) {
    return nullptr;
  }
  const bool leaving =
      endpoint.record.subscriber().leaving() || partner->record.subscriber().leaving();
  return leaving ? nullptr : partner;
}

std::optional<Pair> request_pair(const Topology& topology, Pair replies) {
  const Endpoint& worker = topology.endpoint(replies.publisher);
  if (worker.record.channel() != v1::REPLIES) return std::nullopt;
  const Endpoint* reader = partner_of(topology, worker);
  const Endpoint* writer = partner_of(topology, topology.endpoint(replies.subscriber));
  if (reader == nullptr || writer == nullptr) return std::nullopt;
  return Pair{writer->id(), reader->id()};
}

Id opposite_link(const Ledger& ledger, const Link& link) {
  if (link.record.worker() == 0 || link.ended()) return 0;
  const Link* opposite =
      link_between(ledger, {ledger.endpoint(link.record.subscriber()).record.partner(),
                            ledger.endpoint(link.record.publisher()).record.partner()});
  return opposite != nullptr ? opposite->id() : 0;
}

bool fit_together(const state::Endpoint& first, const state::Endpoint& second) {
  return first.channel() == v1::REPLIES && second.channel() == v1::REQUESTS &&
         first.client() == second.client() && first.stream() == second.stream() &&
         first.has_publisher() != second.has_publisher() && first.partner() == 0;
}

Result<> check_partner(const Ledger& ledger, const Endpoint& draft) {
  const state::Endpoint& second = draft.record;
  if (second.channel() != v1::REQUESTS) {
    if (second.partner() == 0) return {};
    return fail(Code::invalid_argument, "only an endpoint of the REQUESTS channel names a partner");
  }
  if (ledger.endpoints().contains(second.partner())) {
    const Endpoint& first = ledger.endpoint(second.partner());
    if (fit_together(first.record, second) && !first.record.subscriber().leaving()) return {};
  }
  return fail(Code::not_found, "the partner of a ", role_of(draft),
              "'s REQUESTS endpoint must be a ",
              second.has_publisher() ? "subscriber" : "publisher", " of the REPLIES of ",
              quote(second.stream()), " that this client has, and that has no other partner");
}

std::vector<Pair> pairs_completed_by(const Topology& topology, const Endpoint& second) {
  const Id first = second.record.partner();
  const Stream& replies = topology.ledger().stream(second.record.stream(), v1::REPLIES);
  const bool calls = second.record.has_publisher();
  std::vector<Pair> pairs;
  for (const Id other : calls ? replies.publishers : replies.subscribers) {
    const Pair pair = calls ? Pair{other, first} : Pair{first, other};
    if (request_pair(topology, pair)) pairs.push_back(pair);
  }
  return pairs;
}

const char* role_of(const Endpoint& endpoint) {
  const bool publishes = endpoint.record.has_publisher();
  if (!endpoint.in_service()) return publishes ? "publisher" : "subscriber";
  return publishes == (endpoint.record.channel() == v1::REPLIES) ? "worker" : "caller";
}

std::string stream_label(const Endpoint& endpoint) {
  return concat(endpoint.in_service() ? "the service " : "the stream ",
                quote(endpoint.record.stream()));
}

}  // namespace tensorheap::daemon
