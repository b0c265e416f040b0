#include "streams/links.hpp"

#include <bit>

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "ledger/limits.hpp"
#include "link/ring.hpp"
#include "os/unix_socket.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"
#include "streams/pool.hpp"

namespace tensorheap::daemon {

Failure too_many_subscribers() {
  return fail(Code::too_large, "a stream can have at most ", max_subscribers, " subscribers");
}

Result<> check_admission(Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber) {
  const Client& source = ledger.client_of(publisher);
  const Client& joiner = ledger.client_of(subscriber);
  const std::string& name = publisher.record.stream();
  if (!may_subscribe(ledger.config, joiner.record.credentials(), name, source.uid())) {
    return fail(Code::permission_denied, "the stream ", quote(name),
                " is another user's, and the daemon's configuration does not open it to uid ",
                joiner.uid());
  }
  const auto linked = std::ranges::count_if(ledger.streams.at(name).subscribers, [&](Id id) {
    return ledger.endpoints.at(id).record.subscriber().publisher() == publisher.id();
  });
  if (std::cmp_greater_equal(linked, max_subscribers)) return too_many_subscribers();
  const std::uint32_t consent = publisher.record.publisher().lossless();
  if (subscriber.record.subscriber().policy() == v1::LOSSLESS &&
      consent != v1::PublishRequest::ANYONE &&
      (consent == v1::PublishRequest::NOBODY || source.uid() != joiner.uid())) {
    return fail(Code::permission_denied, "the publisher of ", quote(name),
                " does not accept lossless subscribers",
                consent == v1::PublishRequest::NOBODY ? "" : " of other users",
                ", since they could stall it. Use the latest policy");
  }
  if (!subscriber.record.has_layout()) return {};
  const Layout expected = from_proto(subscriber.record.layout());
  const state::Publisher& role = publisher.record.publisher();
  TH_ASSIGN(Layout actual, complete(from_proto(publisher.record.layout())));
  if (!role.pool().empty()) actual = layout_of(ledger.buffers.at(role.pool(0)));
  if (matches(actual, expected)) return {};
  const bool look_alike = to_string(actual) == to_string(expected);
  return fail(Code::layout_mismatch, "the stream ", quote(name), " carries ", to_string(actual),
              ", and the subscriber expects ", to_string(expected),
              look_alike ? " with other strides, planes or quantization" : "");
}

Result<Link> prepare_link(Ledger& ledger, const Endpoint& publisher, const Endpoint& subscriber) {
  TH_TRY(check_quotas(ledger, ledger.client_of(subscriber).payer(), {.fds = 3}));
  Link link;
  state::Link& record = link.record;
  record.set_id(ledger.next_id());
  record.set_publisher(publisher.id());
  record.set_subscriber(subscriber.id());
  record.set_depth(depth_of_link(publisher, subscriber));
  // One more, for a frame that was acquired before the subscriber joined.
  record.set_queue_capacity(std::bit_ceil(record.depth() + 1));
  record.set_publisher_name(label(ledger.client_of(publisher)));
  record.set_publisher_unsent(true);
  record.set_subscriber_unsent(true);
  const std::size_t size = abi::link_size(record.queue_capacity());
  TH_ASSIGN(link.memory, create_memfd("th-link", size));
  TH_ASSIGN(link.mapping, Mapping::of_control(link.memory.get(), size));
  TH_ASSIGN(std::tie(link.publisher_end, link.subscriber_end), packet_pair());
  link.shared().version = abi::version;
  return link;
}

void start_link(Ledger& ledger, Link link) {
  Endpoint& subscriber = ledger.endpoints.at(link.record.subscriber());
  state::Subscriber& role = *ledger.edit(subscriber).mutable_subscriber();
  role.clear_refusal();
  role.set_refusal_unsent(false);
  // An idle subscriber would otherwise pin the pool of every publisher that it has slept through.
  while (role.policy() == v1::LATEST && !subscriber.links.empty()) {
    Link& missed = ledger.links.at(*subscriber.links.begin());
    role.set_skipped_frames(role.skipped_frames() + missed.shared().sent + missed.shared().skipped);
    ledger.erase(missed);
  }
  ledger.mark_due(subscriber);
  ledger.mark_due(ledger.endpoints.at(link.record.publisher()));
  ledger.add(std::move(link));
}

void orphan_link(Ledger& ledger, Link& link) {
  std::uint32_t status = abi::publishing;
  link.shared().publisher_status.compare_exchange_strong(status, abi::gone);
  wake_subscriber(link.shared());
  if (!link.record.subscriber_unsent() || link.record.publisher_unsent()) return ledger.erase(link);
  ledger.endpoints.at(link.record.publisher()).links.erase(link.id());
  ledger.edit(link).set_publisher(0);
}

}  // namespace tensorheap::daemon
