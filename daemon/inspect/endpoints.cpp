#include "inspect/endpoints.hpp"

#include "inspect/times.hpp"
#include "ledger/buffers.hpp"
#include "os/deadline.hpp"

namespace tensorheap::daemon {
namespace {

void read_link(const Link& link, v1::SubscriberEntry& entry) {
  const abi::Link& shared = link.shared();
  // These move while they are read. In this order, that makes neither count too high.
  const std::uint64_t sent = shared.sent;
  const std::uint64_t head = shared.head;
  const std::uint64_t received = shared.received;
  // Modulo 2^64: `skipped` goes below zero to make up for frames that were queued twice.
  const auto dropped = static_cast<std::int64_t>(head - received + shared.skipped);
  entry.set_received(entry.received() + received);
  entry.set_dropped(entry.dropped() + std::max<std::int64_t>(dropped, 0));
  // A lossless link is deeper than was asked if its publisher can acquire more than that at once.
  const std::uint32_t depth = link.record.depth();
  const auto lag = std::min<std::uint64_t>(std::max(sent, head) - head, depth);
  if (!entry.linked() || lag > entry.lag()) {
    entry.set_depth(depth);
    entry.set_lag(lag);
  }
  entry.set_linked(true);
  for (const abi::Held& held : shared.held) {
    const auto since_ns = static_cast<std::int64_t>(held.since_ns.load());
    if (since_ns <= 0) continue;
    entry.set_held(entry.held() + 1);
    if (age_ns(since_ns) < entry.oldest_held_ns()) continue;
    entry.set_oldest_held_ns(age_ns(since_ns));
    entry.set_oldest_held_sequence(held.sequence);
  }
}

/// A publisher makes a mark with its first frame that comes a second or more after the last mark.
double frame_rate(const abi::PublisherCounters& counters) {
  constexpr std::uint64_t second_ns = 1'000'000'000;
  const auto age_of = [](const abi::Mark& mark) {
    return age_ns(static_cast<std::int64_t>(mark.time_ns.load() & INT64_MAX));
  };
  const abi::Mark& from = counters.older.time_ns == 0 ? counters.newer : counters.older;
  const std::uint64_t before = from.sent;
  const std::uint64_t frames = std::max(counters.sent.load(), before) - before;
  const std::uint64_t since_mark_ns = age_of(counters.newer);
  const std::uint64_t period_ns = age_of(from) + 1;
  // The next mark is overdue once it is later than the last one was, by half a second.
  const std::uint64_t usual_ns =
      std::max(second_ns, period_ns - std::min(period_ns, since_mark_ns));
  if (since_mark_ns > usual_ns + second_ns / 2) return 0;
  return static_cast<double>(frames) * second_ns / static_cast<double>(period_ns);
}

}  // namespace

std::uint64_t age_ns(std::int64_t since_ns) {
  return std::max<std::int64_t>(monotonic_ns() - since_ns, 0);
}

const abi::PublisherCounters& counters_of(Ledger& ledger, const Endpoint& publisher) {
  const std::uint32_t slot = publisher.record.publisher().counter_slot();
  return ledger.client_of(publisher).page().publishers.at(slot);
}

v1::Layout layout_of(Ledger& ledger, const Endpoint& publisher) {
  const auto& pool = publisher.record.publisher().pool();
  return pool.empty() ? publisher.record.layout()
                      : describe(ledger, ledger.buffer(pool[0])).layout();
}

v1::PublisherEntry publisher_entry(const Viewer& viewer, const Endpoint& publisher) {
  Ledger& ledger = viewer.ledger;
  const Client& client = ledger.client_of(publisher);
  const state::Publisher& role = publisher.record.publisher();
  v1::PublisherEntry entry;
  *entry.mutable_process() = viewer.process(client.id(), client.uid());
  entry.set_pool_buffers(role.pool_size());
  for (const Id id : role.pool()) {
    entry.set_pool_bytes(entry.pool_bytes() + ledger.buffer(id).record.capacity());
  }
  const abi::PublisherCounters& counters = counters_of(ledger, publisher);
  entry.set_sent(counters.sent);
  entry.set_rate(frame_rate(counters));
  entry.set_lost(counters.lost);
  entry.set_retain(role.retain());
  entry.set_finished(role.finished());
  add_times(ledger, publisher, entry);
  return entry;
}

v1::SubscriberEntry subscriber_entry(const Viewer& viewer, const Endpoint& subscriber,
                                     std::span<const Link* const> links) {
  const Client& client = viewer.ledger.client_of(subscriber);
  const state::Subscriber& role = subscriber.record.subscriber();
  v1::SubscriberEntry entry;
  entry.set_id(subscriber.id());
  *entry.mutable_process() = viewer.process(client.id(), client.uid());
  entry.set_policy(role.policy());
  entry.set_depth(role.depth());
  entry.set_hold(role.hold());
  if (viewer.sees(client.uid())) {
    entry.set_refusal(role.refusal().message());
    entry.set_group(role.group());
    if (role.pattern()) entry.set_pattern(subscriber.record.stream());
  }
  for (const Link* link : links) read_link(*link, entry);
  add_times(viewer.ledger, links, entry);
  return entry;
}

}  // namespace tensorheap::daemon
