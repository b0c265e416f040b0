// Where frames flow: from publishers to the subscribers linked to them, and on from a subscriber
// through the publishers that it forwards to. A subscriber that forwards is a stage, and those
// further on are its viewers. A Topology shows the ledger as it is, or as a Proposal would make it.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

struct Pair {
  Id publisher = 0;
  Id subscriber = 0;
  auto operator<=>(const Pair&) const = default;
};

/// What a publisher does for a subscriber. Each takes more room than the one before.
enum class Standing {
  unlinked,
  /// Linked, but frames pass it by.
  paused,
  served,
  /// The pools also have room for what it keeps behind return fences.
  served_with_fences,
};

/// A change that is not in the ledger yet.
struct Proposal {
  /// An endpoint to add. Borrowed.
  const Endpoint* newcomer = nullptr;
  std::map<Pair, Standing> standings;
  /// Each subscriber's frames are to go on through the publisher.
  std::set<Pair> forwards;
  /// A publisher whose pool is to be brought to its full size.
  Id refill = 0;
  /// A publisher that is to have the lost buffers of its given pool again.
  Id regain = 0;
  /// Takes each subscriber to forward to all the callers of its client. A frame that is lent to a
  /// service is still held, so no pool grows for that and the daemon is not told.
  bool follows_calls = false;
};

using Endpoints = std::vector<const Endpoint*>;

class Topology {
 public:
  struct Member {
    const Endpoint* subscriber;
    Standing standing;
  };

  /// Both are borrowed.
  Topology(const Ledger& ledger, const Proposal& proposal) : ledger_(ledger), proposal_(proposal) {}
  explicit Topology(const Ledger& ledger);

  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] const Proposal& proposal() const { return proposal_; }

  [[nodiscard]] const Endpoint& endpoint(Id id) const;
  [[nodiscard]] Endpoints endpoints_of(const Client& client) const;
  [[nodiscard]] Standing standing(Pair pair) const;
  /// Whether the proposal gives the pair more than it has.
  [[nodiscard]] bool raises(Pair pair) const;

  /// The subscribers linked to a publisher, in the order in which they were linked.
  [[nodiscard]] std::vector<Member> members(const Endpoint& publisher) const;
  /// The publishers linked to a subscriber.
  [[nodiscard]] Endpoints sources_of(const Endpoint& subscriber) const;
  /// The publishers through which a subscriber's frames go on.
  [[nodiscard]] Endpoints forwards_of(const Endpoint& subscriber) const;

  /// These publishers, and every one whose frames can be forwarded to them, nearest first.
  [[nodiscard]] Endpoints with_upstream(const Endpoints& publishers) const;
  /// These publishers, and every one that their frames are forwarded to, nearest first.
  [[nodiscard]] Endpoints with_downstream(const Endpoints& publishers) const;

 private:
  const Ledger& ledger_;
  const Proposal& proposal_;
};

/// Null if the two are not linked.
[[nodiscard]] const Link* link_between(const Ledger& ledger, Pair pair);
[[nodiscard]] Standing standing_of(const Link& link);

}  // namespace tensorheap::daemon
