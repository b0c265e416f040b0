#include "streams/demand.hpp"

#include <numeric>

#include "layout/fit.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

/// Where the buffers in a subscriber's queue come from.
enum class Queue { shared, own, unreserved };

/// A subscriber can keep any `depth + hold` frames, whatever it should do.
bool could_starve_others(const Ledger& ledger, const Endpoint& pool, const Endpoint& subscriber) {
  const uid_t uid = ledger.client_of(subscriber).uid();
  return uid != 0 && uid != ledger.client_of(pool).uid();
}

/// The member gets frames of the publisher `pool` from `source`, which is that publisher or a
/// stage's.
Queue queue_of(const Ledger& ledger, const Endpoint& pool, const Endpoint& source,
               const Topology::Member& member) {
  const state::Subscriber& role = member.subscriber->record.subscriber();
  // Before revision 1, a queue can be left with frames that are not the newest.
  if (role.revision() == 0 || source.record.publisher().revision() == 0 ||
      pool.record.publisher().revision() == 0 || member.standing == Standing::served_with_fences) {
    return Queue::own;
  }
  if (&source == &pool && pool.record.publisher().fixed() && role.policy() == v1::LATEST) {
    return Queue::unreserved;
  }
  // A member's frames, and a caller's replies, are in nobody else's queue.
  if (role.group_number() != 0 || member.subscriber->in_service()) return Queue::own;
  return could_starve_others(ledger, pool, *member.subscriber) ? Queue::own : Queue::shared;
}

/// Appends the shares of the subscribers of `sources`, but for `except`, and those of the stages
/// among `sources` that retain frames.
void add_shares(const Topology& topology, const Endpoint& pool, const Endpoints& sources,
                const Endpoint* except, std::vector<Share>& shares) {
  Endpoints old_stages;
  std::ranges::copy_if(sources, std::back_inserter(old_stages),
                       [](const Endpoint* one) { return one->record.publisher().revision() == 0; });
  const Endpoints behind_old_stage = topology.with_downstream(old_stages);
  for (const Endpoint* source : sources) {
    const bool never_shares = std::ranges::count(behind_old_stage, source) > 0;
    if (const std::uint32_t retain = source->record.publisher().retain();
        retain > 0 && source != &pool) {
      shares.push_back({source, 0, retain});
    }
    std::uint32_t deepest = 0;
    for (const Topology::Member& member : topology.members(*source)) {
      if (member.standing < Standing::served || member.subscriber == except) continue;
      const state::Subscriber& role = member.subscriber->record.subscriber();
      // A given pool holds its publisher back by running out, so its links are deeper than this.
      const std::uint32_t depth = source->record.publisher().fixed()
                                      ? role.depth()
                                      : depth_of_link(*source, *member.subscriber);
      Queue queue = queue_of(topology.ledger(), pool, *source, member);
      if (never_shares && queue == Queue::shared) queue = Queue::own;
      std::uint32_t count = role.hold();
      if (queue == Queue::own) count += depth;
      if (queue == Queue::shared && depth > deepest) count += depth - std::exchange(deepest, depth);
      shares.push_back({member.subscriber, source->id(), count});
    }
  }
}

}  // namespace

std::vector<Share> demand_on(const Topology& topology, const Endpoint& publisher) {
  const state::Publisher& role = publisher.record.publisher();
  std::vector<Share> shares = {{&publisher, 0, (role.fixed() ? 1 : role.hold()) + role.retain()}};
  add_shares(topology, publisher, topology.with_downstream({&publisher}), nullptr, shares);
  if (role.finished()) {
    // Any buffer may be a retained one, and the publisher would not hear of a change.
    for (Share& share : shares) share.count = 0;
    shares[0].count = role.pool_size();
  }
  return shares;
}

std::uint64_t total_of(std::span<const Share> shares) {
  return std::accumulate(shares.begin(), shares.end(), std::uint64_t{0},
                         [](std::uint64_t sum, const Share& share) { return sum + share.count; });
}

std::uint32_t depth_of_link(const Endpoint& publisher, const Endpoint& subscriber) {
  const state::Publisher& source = publisher.record.publisher();
  const state::Subscriber& role = subscriber.record.subscriber();
  if (publisher.record.channel() == v1::REQUESTS) return source.hold();
  if (role.policy() != v1::LOSSLESS || publisher.in_service()) return role.depth();
  return std::max(role.depth(), source.fixed() ? source.hold() : source.hold() - 1);
}

Needs needs_of(const Endpoint& endpoint) {
  std::vector<Party> parties;
  for (const state::Party& party : endpoint.record.parties()) {
    parties.push_back({party.name(), from_proto(party.needs())});
  }
  return merge_needs(parties).value_or(Needs{});
}

Terms terms_of(const Topology& topology, const Endpoint& publisher, const Endpoint& subscriber) {
  const state::Subscriber& role = subscriber.record.subscriber();
  const Standing standing = topology.standing({publisher.id(), subscriber.id()});
  Terms terms{.paused = standing < Standing::served};
  if (const Endpoints onward = topology.forwards_of(subscriber); !onward.empty() && !terms.paused) {
    std::vector<Share> viewers;
    add_shares(topology, publisher, topology.with_downstream(onward), &subscriber, viewers);
    terms.forwarded = static_cast<std::uint32_t>(total_of(viewers));
  }
  const Queue queue = queue_of(topology.ledger(), publisher, publisher, {&subscriber, standing});
  terms.unreserved_queue = queue == Queue::unreserved;
  // Its queue has no buffers of its own, and what it keeps would come out of the others'.
  if (queue != Queue::own &&
      (role.returns_fences() || could_starve_others(topology.ledger(), publisher, subscriber))) {
    terms.max_lent = role.hold() + terms.forwarded;
  }
  return terms;
}

}  // namespace tensorheap::daemon
