#include "ledger/reuse.hpp"
#include "streams/pool.hpp"
#include "streams/retry.hpp"
#include "streams/routing.hpp"
#include "streams/services.hpp"
#include "unit/ledger/rig.hpp"

#define TH_HOLDS(condition)                   \
  if (const bool holds = (condition); !holds) \
  return fail(Code::system, "for id ", id, ", this is not so: " #condition)

namespace tensorheap::testing {

using namespace daemon;

namespace {

/// A buffer that nobody uses is in the ledger only for a cache, and on that client's account.
Result<> check_reuse(Ledger& ledger, const Buffer& buffer) {
  const Id id = buffer.id();
  const state::Reuse& reuse = buffer.record.reuse();
  const Id owner = buffer.record.owner();
  TH_HOLDS(!reuse.spoiled() || reuse.creator() == 0);
  for (const IdList& clients : {reuse.viewers(), reuse.cachers()}) {
    for (const Id client : clients) {
      TH_HOLDS(ledger.clients().contains(client) && ledger.client(client).seen.contains(id));
    }
  }
  if (!is_idle(buffer)) return {};
  TH_HOLDS(ledger.clients().contains(owner) && !buffer.record.has_sharing());
  TH_HOLDS(std::ranges::count(ledger.client(owner).idle, id) == 1);
  TH_HOLDS(reuse.creator() == owner || (reuse.creator() == 0 && contains(reuse.cachers(), owner)));
  return {};
}

Result<> check_buffers(Ledger& ledger) {
  for (const auto& [id, buffer] : ledger.buffers()) {
    const state::Buffer& record = buffer.record;
    const bool kept = record.keeping() != state::Buffer::NOT_KEPT;
    TH_TRY(check_reuse(ledger, buffer));
    for (const Id holder : record.holders()) {
      TH_HOLDS(ledger.clients().contains(holder) && ledger.client(holder).holds.contains(id));
    }
    TH_HOLDS(record.owner() == 0 || ledger.clients().contains(record.owner()));
    TH_HOLDS(record.cache_slot() == 0 || contains(record.holders(), record.owner()));
    TH_HOLDS(!kept ||
             (ledger.kept().contains(record.name()) && ledger.kept().at(record.name()) == id));
    if (record.pool_of() == 0) continue;
    TH_HOLDS(ledger.endpoints().contains(record.pool_of()));
    TH_HOLDS(contains(ledger.endpoint(record.pool_of()).record.publisher().pool(), id));
    TH_HOLDS(record.share_of() == 0 || ledger.endpoints().contains(record.share_of()));
  }
  for (const auto& [name, id] : ledger.kept()) TH_HOLDS(ledger.buffers().contains(id));
  for (const auto& [time, id] : ledger.expiries()) TH_HOLDS(ledger.buffers().contains(id));
  return {};
}

Result<> check_endpoints(Ledger& ledger) {
  for (const auto& [id, endpoint] : ledger.endpoints()) {
    const state::Endpoint& record = endpoint.record;
    TH_HOLDS(ledger.clients().contains(record.client()));
    const Stream& stream = ledger.stream_of(endpoint);
    TH_HOLDS(record.subscriber().pattern()
                 ? ledger.patterns().with(record.stream()).contains(id)
                 : (record.has_publisher() ? stream.publishers : stream.subscribers).contains(id));
    TH_HOLDS(!record.has_publisher() || stream.publishers.size() == 1 ||
             record.publisher().shared());
    TH_HOLDS(!record.has_publisher() || record.publisher().epoch() != 0);
    TH_HOLDS(record.partner() == 0 ||
             (ledger.client_of(endpoint).endpoints.contains(record.partner()) &&
              ledger.endpoint(record.partner()).record.partner() == id));
    for (const auto& [publisher, link] : endpoint.sources) {
      TH_HOLDS(endpoint.links.contains(link) && ledger.link(link).record.publisher() == publisher);
    }
    for (const Id link : endpoint.links) TH_HOLDS(ledger.links().contains(link));
    for (const Id buffer : record.publisher().pool()) {
      TH_HOLDS(ledger.buffers().contains(buffer) && ledger.buffer(buffer).record.pool_of() == id);
    }
    const state::Publisher& source = record.publisher();
    for (const IdList& part : {source.unsent(), source.withheld(), source.lost()}) {
      for (const Id buffer : part) TH_HOLDS(contains(source.pool(), buffer));
    }
    const state::Subscriber& role = record.subscriber();
    for (const IdList& onward : {role.forwards_to(), role.wants_forwards_to()}) {
      for (const Id next : onward) TH_HOLDS(ledger.client_of(endpoint).endpoints.contains(next));
    }
  }
  for (const auto& [id, link] : ledger.links()) {
    TH_HOLDS(ledger.endpoints().contains(link.record.subscriber()));
    if (link.ended()) continue;
    TH_HOLDS(ledger.endpoints().contains(link.record.publisher()));
    TH_HOLDS(link_between(ledger, {link.record.publisher(), link.record.subscriber()}) == &link);
  }
  return {};
}

Result<> check_accounts(Ledger& ledger) {
  std::map<Id, std::uint64_t> by_client;
  std::map<uid_t, std::uint64_t> by_user;
  for (const auto& [id, buffer] : ledger.buffers()) {
    by_client[buffer.record.owner()] += buffer.record.capacity();
    by_user[buffer.record.owner_uid()] += buffer.record.capacity();
  }
  for (const auto& [id, client] : ledger.clients()) {
    const Usage& charged = ledger.accounts().of_client(id).total;
    TH_HOLDS(charged.bytes == by_client[id] && charged.streams == client.endpoints.size());
    for (const Id held : client.holds) TH_HOLDS(ledger.buffers().contains(held));
    for (const Id seen : client.seen) TH_HOLDS(ledger.buffers().contains(seen));
    for (const Id idle : client.idle) {
      TH_HOLDS(ledger.buffers().contains(idle) && is_idle(ledger.buffer(idle)));
    }
  }
  for (const auto& [id, account] : ledger.accounts().clients())
    TH_HOLDS(ledger.clients().contains(id));
  for (const auto& [id, account] : ledger.accounts().users()) {
    TH_HOLDS(account.total.bytes == by_user[id]);
  }
  return {};
}

/// Each pool covers its demand exactly, unless it has lost buffers. Whoever lacks anything is
/// watched.
Result<> check_pools(Rig& rig) {
  Ledger& ledger = rig.ledger();
  const Topology topology(ledger);
  for (const auto& [id, publisher] : ledger.endpoints()) {
    if (!publisher.record.has_publisher()) continue;
    const state::Publisher& role = publisher.record.publisher();
    if (publisher.retry.not_before_ns != 0) rig.losers.insert(id);
    TH_HOLDS(!is_short(topology, publisher) || rig.losers.contains(id));
    TH_HOLDS(!has_wants(ledger, publisher) || ledger.watchlists.wanting.contains(id));
    TH_HOLDS(role.withheld().empty() || ledger.watchlists.withholding.contains(id));
    if (role.finished()) {
      TH_HOLDS(role.unsent().empty() && !ledger.client_of(publisher).due.contains(id));
    }
    if (role.fixed() || role.forward_only()) continue;
    const std::vector<Share> demand = demand_on(topology, publisher);
    TH_HOLDS(std::cmp_less_equal(role.pool_size(), total_of(demand)));
    for (const Id each : role.pool()) {
      const state::Buffer& buffer = ledger.buffer(each).record;
      const auto share = std::ranges::find(demand, buffer.share_of(),
                                           [](const Share& one) { return one.endpoint->id(); });
      TH_HOLDS(share != demand.end() || buffer.share_of() == 0);
      TH_HOLDS(buffer.owner() == (share == demand.end() ? 0 : share->endpoint->record.client()));
    }
  }
  return {};
}

/// Whoever is not served has been told why, and a publisher of the first revision pauses nobody.
Result<> check_refusals(Ledger& ledger) {
  const Topology topology(ledger);
  std::set<Pair> refused;
  for (const auto& [id, subscriber] : ledger.endpoints()) {
    const state::Subscriber& role = subscriber.record.subscriber();
    TH_HOLDS(role.has_refusal() == !role.refusals().empty());
    TH_HOLDS(!role.has_refusal() || subscriber.record.channel() != v1::REQUESTS);
    for (const auto& refusal : role.refusals()) {
      TH_HOLDS(ledger.endpoints().contains(refusal.publisher()));
      TH_HOLDS(refusal.told() || role.refusal_unsent() ||
               (subscriber.in_service() && !subscriber.sources.empty()));
      refused.insert({refusal.publisher(), id});
    }
  }
  for (const auto& [source, publisher] : ledger.endpoints()) {
    if (!publisher.record.has_publisher()) continue;
    for (const Id id : audience_of(ledger, publisher)) {
      const Standing standing = topology.standing({source, id});
      TH_HOLDS(is_short(topology, publisher) ||
               refused.contains({source, id}) == (standing < Standing::served));
      TH_HOLDS(standing != Standing::paused || publisher.record.publisher().revision() >= 1);
    }
  }
  return {};
}

/// Nobody is linked to what it may not read or cannot read, and a service's links come in pairs.
Result<> check_links(Ledger& ledger) {
  for (const auto& [id, link] : ledger.links()) {
    if (link.ended()) continue;
    const Endpoint& publisher = ledger.endpoint(link.record.publisher());
    const Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
    const state::Subscriber& role = subscriber.record.subscriber();
    TH_HOLDS(is_named_by(publisher, subscriber));
    TH_HOLDS(link.record.revision() >= 1 || (!link.record.shared() && role.group_number() == 0));
    TH_HOLDS(!publisher.record.publisher().finished() || !link.publisher_end);
    if (!publisher.in_service()) continue;
    TH_HOLDS(!link.record.paused());
    const Id opposite = opposite_link(ledger, link);
    TH_HOLDS(opposite != 0 || role.leaving());
    TH_HOLDS(opposite != 0 || !(link.record.publisher_unsent() || link.record.subscriber_unsent()));
    if (opposite == 0 || publisher.record.channel() != v1::REQUESTS) continue;
    const state::Link& replies = ledger.link(opposite).record;
    TH_HOLDS(link.record.publisher_unsent() || !replies.subscriber_unsent());
    TH_HOLDS(link.record.subscriber_unsent() || !replies.publisher_unsent());
  }
  return {};
}

Result<> check_store(Rig& rig) {
  const Ledger& ledger = rig.ledger();
  std::vector<FdKey> keys;
  for (const auto& [id, client] : ledger.clients()) {
    keys.insert(keys.end(), {{id, FdKey::socket}, {id, FdKey::shared}});
    if (client.pidfd) keys.push_back({id, FdKey::pidfd});
    TH_HOLDS(std::cmp_equal(client.left_fences.size(), client.record.left_fences_size()));
    for (const auto& entry : client.left_fences) keys.push_back({id, entry.first});
  }
  for (const auto& [id, buffer] : ledger.buffers()) keys.push_back({id, FdKey::first_segment});
  for (const auto& [id, endpoint] : ledger.endpoints()) {
    if (endpoint.retained) keys.push_back({id, FdKey::retained});
  }
  for (const auto& [id, link] : ledger.links()) {
    keys.push_back({id, FdKey::shared});
    if (link.publisher_end) keys.push_back({id, FdKey::publisher_end});
    if (link.subscriber_end) keys.push_back({id, FdKey::subscriber_end});
  }
  for (const auto& [id, role] : keys) TH_HOLDS(rig.stored().contains(fd_name({id, role})));
  constexpr std::size_t journals = 1;
  if (rig.stored().size() == keys.size() + journals) return {};
  return fail(Code::system, "the fd store holds what the ledger has let go of");
}

}  // namespace

Result<> check_structure(Ledger& ledger) {
  TH_TRY(check_buffers(ledger));
  TH_TRY(check_endpoints(ledger));
  return check_accounts(ledger);
}

Result<> check_invariants(Rig& rig) {
  TH_TRY(check_structure(rig.ledger()));
  TH_TRY(check_pools(rig));
  TH_TRY(check_refusals(rig.ledger()));
  TH_TRY(check_links(rig.ledger()));
  return check_store(rig);
}

}  // namespace tensorheap::testing
