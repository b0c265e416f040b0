// A stream is a set of publishers, a set of subscribers, and the rule here for who is linked to
// whom: each publisher to every subscriber that has its name, or a pattern that matches, and that
// it accepts. The rest of streams/ works on pairs of a publisher and a subscriber.
#pragma once

#include "streams/topology.hpp"

namespace tensorheap::daemon {

/// Of one publisher, members of groups included; and so the callers of a service.
inline constexpr std::size_t max_subscribers = 256;
/// Of a shared stream; and so the workers of a service.
inline constexpr std::size_t max_shared_publishers = 64;
/// Of one group, on one stream.
inline constexpr std::size_t max_members = 64;
/// The publishers that one pattern is linked to at once.
inline constexpr std::size_t max_pattern_links = 256;

/// Whether its stream, and its group, have a place for an endpoint that is not in the ledger yet.
[[nodiscard]] Result<> check_place(const Ledger& ledger, const Endpoint& draft);
/// The `group_number` for such a subscriber.
[[nodiscard]] std::uint64_t group_number_for(const Ledger& ledger, const Endpoint& draft);

// A pattern passes over the streams that its user may not read, so these two do.

/// The subscribers that should get the publisher's frames, oldest first.
[[nodiscard]] std::vector<Id> audience_of(const Ledger& ledger, const Endpoint& publisher);
/// The publishers whose frames a subscriber of the FRAMES channel should get, oldest first.
[[nodiscard]] std::vector<Id> publishers_for(const Ledger& ledger, const Endpoint& subscriber);

/// All that have the publisher's name or a pattern for it, whatever else is true of them.
[[nodiscard]] std::set<Id> subscribers_by_name(const Ledger& ledger, const Endpoint& publisher);
/// Whether the subscriber has the publisher's name or a pattern for it.
[[nodiscard]] bool is_named_by(const Endpoint& publisher, const Endpoint& subscriber);
/// Whether the access rules let the subscriber have the publisher's frames.
[[nodiscard]] bool may_read(const Ledger& ledger, const Endpoint& publisher,
                            const Endpoint& subscriber);

/// The access rules, the limits, the two sides' revisions, consent to the lossless policy, and the
/// layout that the subscriber expects. The pair is not linked in `topology`.
[[nodiscard]] Result<> check_may_link(const Topology& topology, Pair pair);

}  // namespace tensorheap::daemon
