#include "streams/topology.hpp"

namespace tensorheap::daemon {
namespace {

const Proposal& no_change() {
  static const Proposal none;
  return none;
}

/// Breadth first, and once each, since streams can forward to each other in a circle.
template <typename Neighbours>
Endpoints reachable(const Endpoints& start, Neighbours neighbours_of) {
  Endpoints found;
  std::set<Id> seen;
  const auto add = [&](const Endpoints& some) {
    for (const Endpoint* one : some) {
      if (seen.insert(one->id()).second) found.push_back(one);
    }
  };
  add(start);
  for (std::size_t next = 0; next < found.size();) neighbours_of(*found[next++], add);
  return found;
}

}  // namespace

const Link* link_between(const Ledger& ledger, Pair pair) {
  const auto subscriber = ledger.endpoints().find(pair.subscriber);
  if (subscriber == ledger.endpoints().end()) return nullptr;
  const auto found = subscriber->second.sources.find(pair.publisher);
  return found == subscriber->second.sources.end() ? nullptr : &ledger.link(found->second);
}

Standing standing_of(const Link& link) {
  if (link.record.paused()) return Standing::paused;
  return link.record.fences_granted() ? Standing::served_with_fences : Standing::served;
}

Topology::Topology(const Ledger& ledger) : Topology(ledger, no_change()) {}

const Endpoint& Topology::endpoint(Id id) const {
  const Endpoint* newcomer = proposal_.newcomer;
  return newcomer != nullptr && newcomer->id() == id ? *newcomer : ledger_.endpoint(id);
}

Endpoints Topology::endpoints_of(const Client& client) const {
  Endpoints all;
  for (const Id id : client.endpoints) all.push_back(&ledger_.endpoint(id));
  const Endpoint* newcomer = proposal_.newcomer;
  if (newcomer != nullptr && newcomer->record.client() == client.id()) all.push_back(newcomer);
  return all;
}

Standing Topology::standing(Pair pair) const {
  const auto proposed = proposal_.standings.find(pair);
  if (proposed != proposal_.standings.end()) return proposed->second;
  const Link* link = link_between(ledger_, pair);
  return link == nullptr ? Standing::unlinked : standing_of(*link);
}

bool Topology::raises(Pair pair) const { return standing(pair) > Topology(ledger_).standing(pair); }

std::vector<Topology::Member> Topology::members(const Endpoint& publisher) const {
  std::vector<Member> all;
  for (const Id id : publisher.links) {
    const Id subscriber = ledger_.link(id).record.subscriber();
    all.push_back({&endpoint(subscriber), standing({publisher.id(), subscriber})});
  }
  for (auto at = proposal_.standings.lower_bound({publisher.id(), 0});
       at != proposal_.standings.end() && at->first.publisher == publisher.id(); ++at) {
    if (link_between(ledger_, at->first) != nullptr) continue;
    all.push_back({&endpoint(at->first.subscriber), at->second});
  }
  return all;
}

Endpoints Topology::sources_of(const Endpoint& subscriber) const {
  Endpoints sources;
  for (const auto& [publisher, link] : subscriber.sources) sources.push_back(&endpoint(publisher));
  for (const auto& [pair, standing] : proposal_.standings) {
    if (pair.subscriber != subscriber.id() || subscriber.sources.contains(pair.publisher)) continue;
    sources.push_back(&endpoint(pair.publisher));
  }
  return sources;
}

Endpoints Topology::forwards_of(const Endpoint& subscriber) const {
  Endpoints onward;
  for (const Id id : subscriber.record.subscriber().forwards_to()) onward.push_back(&endpoint(id));
  for (const Pair& pair : proposal_.forwards) {
    if (pair.subscriber == subscriber.id()) onward.push_back(&endpoint(pair.publisher));
  }
  if (proposal_.follows_calls && subscriber.record.has_subscriber()) {
    for (const Id id : ledger_.client_of(subscriber).callers) onward.push_back(&endpoint(id));
  }
  return onward;
}

Endpoints Topology::with_upstream(const Endpoints& publishers) const {
  return reachable(publishers, [&](const Endpoint& publisher, const auto& add) {
    // Frames are forwarded only within a client.
    for (const Endpoint* stage : endpoints_of(ledger_.client_of(publisher))) {
      if (std::ranges::count(forwards_of(*stage), &publisher) > 0) add(sources_of(*stage));
    }
  });
}

Endpoints Topology::with_downstream(const Endpoints& publishers) const {
  return reachable(publishers, [&](const Endpoint& publisher, const auto& add) {
    for (const auto& [subscriber, standing] : members(publisher)) {
      if (standing >= Standing::served) add(forwards_of(*subscriber));
    }
  });
}

}  // namespace tensorheap::daemon
