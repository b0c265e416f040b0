// A service is two streams. A worker publishes REPLIES and subscribes to REQUESTS, and a caller
// does the opposite. Each has joined once it has both endpoints, which are partners.
//
// A worker and a caller have two links or none. The pair of their REPLIES endpoints stands for
// both: it is what is wished for, refused and tried again, and the link for requests comes with it.
#pragma once

#include <optional>

#include "streams/topology.hpp"

namespace tensorheap::daemon {

/// The `group_number` of every worker. No endpoint has this id, since its client comes first.
inline constexpr std::uint64_t workers_group = 1;

/// Null unless the endpoint is of a worker or a caller that has joined and is not leaving.
[[nodiscard]] const Endpoint* partner_of(const Topology& topology, const Endpoint& endpoint);
/// For a pair of REPLIES endpoints: their partners.
[[nodiscard]] std::optional<Pair> request_pair(const Topology& topology, Pair replies);
/// The live link that goes the other way between the same worker and caller; 0 if there is none.
[[nodiscard]] Id opposite_link(const Ledger& ledger, const Link& link);

/// Whether the two could be the endpoints of one worker or one caller. `first` has no partner yet.
[[nodiscard]] bool fit_together(const state::Endpoint& first, const state::Endpoint& second);
/// Whether `draft` names the right first endpoint, if it is a second one, and else none.
[[nodiscard]] Result<> check_partner(const Ledger& ledger, const Endpoint& draft);
/// The pairs that a second endpoint completes. It is the topology's newcomer.
[[nodiscard]] std::vector<Pair> pairs_completed_by(const Topology& topology,
                                                   const Endpoint& second);

/// "publisher", "subscriber", "worker" or "caller".
[[nodiscard]] const char* role_of(const Endpoint& endpoint);
/// `the stream "camera"`, or `the service "detect"`.
[[nodiscard]] std::string stream_label(const Endpoint& endpoint);

}  // namespace tensorheap::daemon
