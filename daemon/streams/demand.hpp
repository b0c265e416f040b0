// How many buffers a pool needs, and for whom.
//
// Every queue of a stream holds the last few frames sent on it, so queues overlap. A pool needs its
// publisher's hold, the deepest queue once for each stream that its frames reach, and the hold of
// each subscriber of those streams. Some queues cannot be counted on to overlap, and have buffers
// of their own. In a given pool, which cannot grow, some reserve none at all. Each retained frame
// takes one more buffer, in every pool that it could come from.
#pragma once

#include <span>

#include "streams/topology.hpp"

namespace tensorheap::daemon {

/// The buffers that are in a pool for one endpoint's sake.
struct Share {
  const Endpoint* endpoint = nullptr;
  /// The publisher that the endpoint gets its frames from; 0 if it is a publisher itself.
  Id source = 0;
  /// Its hold, and what its queue adds to those of the shares before it.
  std::uint32_t count = 0;
};

/// The publisher's own share, then those of its subscribers, then those of their viewers. An
/// endpoint has one for each way by which the frames reach it.
[[nodiscard]] std::vector<Share> demand_on(const Topology& topology, const Endpoint& publisher);
[[nodiscard]] std::uint64_t total_of(std::span<const Share> shares);

/// The queue that `subscriber` gets. A lossless one has room for all that can be acquired at once,
/// and a worker's for all of the caller's calls in flight.
[[nodiscard]] std::uint32_t depth_of_link(const Endpoint& publisher, const Endpoint& subscriber);

/// Those of all its parties together.
[[nodiscard]] Needs needs_of(const Endpoint& endpoint);

/// What a publisher may lend over one link: see v1::PublisherUpdate::Subscriber.
struct Terms {
  std::uint32_t forwarded = 0;
  std::uint32_t max_lent = 0;
  bool unreserved_queue = false;
  bool paused = false;
};

[[nodiscard]] Terms terms_of(const Topology& topology, const Endpoint& publisher,
                             const Endpoint& subscriber);

}  // namespace tensorheap::daemon
