// A stream is a set of publishers, a set of subscribers, and the rule here for who gets a frame: a
// stream has at most one publisher, and every subscriber that it accepts gets each of its frames.
// The rest of streams/ works on pairs of a publisher and a subscriber, and assumes neither.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

inline constexpr std::size_t max_subscribers = 256;

/// Whether the stream has a place for another endpoint of this client.
[[nodiscard]] Result<> check_place_for_publisher(const Ledger& ledger, const Client& client,
                                                 const std::string& stream);
[[nodiscard]] Result<> check_place_for_subscriber(const Ledger& ledger, const Client& client,
                                                  const std::string& stream);

/// The subscribers that should get the publisher's frames, oldest first.
[[nodiscard]] std::vector<Id> audience_of(const Ledger& ledger, const Endpoint& publisher);
/// The publishers whose frames the subscriber should get.
[[nodiscard]] const std::set<Id>& publishers_for(const Ledger& ledger, const Endpoint& subscriber);

/// The access rules, consent to the lossless policy, and the layout that the subscriber expects.
/// `linked` is how many subscribers the publisher has without this one.
[[nodiscard]] Result<> check_may_link(const Ledger& ledger, const Endpoint& publisher,
                                      const Endpoint& subscriber, std::size_t linked);

}  // namespace tensorheap::daemon
