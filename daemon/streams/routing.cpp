#include "streams/routing.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

Failure too_many_subscribers() {
  return fail(Code::too_large, "a stream can have at most ", max_subscribers, " subscribers");
}

Result<> check_layout(const Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber) {
  if (!subscriber.record.has_layout()) return {};
  const Layout expected = from_proto(subscriber.record.layout());
  const state::Publisher& role = publisher.record.publisher();
  TH_ASSIGN(Layout actual, complete(from_proto(publisher.record.layout())));
  if (!role.pool().empty()) actual = layout_of(ledger.buffer(role.pool(0)));
  if (matches(actual, expected)) return {};
  const bool look_alike = to_string(actual) == to_string(expected);
  return fail(Code::layout_mismatch, "the stream ", quote(publisher.record.stream()), " carries ",
              to_string(actual), ", and the subscriber expects ", to_string(expected),
              look_alike ? " with other strides, planes or quantization" : "");
}

}  // namespace

Result<> check_place_for_publisher(const Ledger& ledger, const Client& client,
                                   const std::string& stream) {
  const std::set<Id>& rivals = ledger.stream(stream).publishers;
  if (rivals.empty()) return {};
  return fail(Code::already_published, "the stream ", quote(stream), " already has a publisher, ",
              label_for(ledger, client, ledger.client_of(ledger.endpoint(*rivals.begin()))),
              ". Close that one, or use another name");
}

Result<> check_place_for_subscriber(const Ledger& ledger, const Client& client,
                                    const std::string& stream) {
  // Those who wait count for each user, so that nobody can take the places of others.
  const auto of_user = std::ranges::count_if(ledger.stream(stream).subscribers, [&](Id id) {
    return ledger.client_of(ledger.endpoint(id)).uid() == client.uid();
  });
  if (std::cmp_greater_equal(of_user, max_subscribers)) return too_many_subscribers();
  return {};
}

std::vector<Id> audience_of(const Ledger& ledger, const Endpoint& publisher) {
  std::vector<Id> audience;
  for (const Id id : ledger.stream(publisher.record.stream()).subscribers) {
    if (!ledger.endpoint(id).record.subscriber().leaving()) audience.push_back(id);
  }
  return audience;
}

const std::set<Id>& publishers_for(const Ledger& ledger, const Endpoint& subscriber) {
  return ledger.stream(subscriber.record.stream()).publishers;
}

Result<> check_may_link(const Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber,
                        std::size_t linked) {
  const Client& source = ledger.client_of(publisher);
  const Client& joiner = ledger.client_of(subscriber);
  const std::string& name = publisher.record.stream();
  if (!may_subscribe(ledger.config, joiner.record.credentials(), name, source.uid())) {
    return fail(Code::permission_denied, "the stream ", quote(name),
                " is another user's, and the daemon's configuration does not open it to uid ",
                joiner.uid());
  }
  if (linked >= max_subscribers) return too_many_subscribers();
  const std::uint32_t consent = publisher.record.publisher().lossless();
  if (subscriber.record.subscriber().policy() == v1::LOSSLESS &&
      consent != v1::PublishRequest::ANYONE &&
      (consent == v1::PublishRequest::NOBODY || source.uid() != joiner.uid())) {
    return fail(Code::permission_denied, "the publisher of ", quote(name),
                " does not accept lossless subscribers",
                consent == v1::PublishRequest::NOBODY ? "" : " of other users",
                ", since they could stall it. Use the latest policy");
  }
  return check_layout(ledger, publisher, subscriber);
}

}  // namespace tensorheap::daemon
