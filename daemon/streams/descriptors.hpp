// The descriptors that a process needs for its streams, against the budget in its clients' pages.
//
//     a publisher    2, two for each fd of its pool, 1 for a lossless link and 3 for a latest one;
//                    2 if it retains frames, and a caller's 1 for each call in flight
//     a subscriber   4, and for each link the fds of `depth + hold + forwarded + retain` buffers;
//                    for each link but the first, 1 more if it is lossless and 2 if it is latest;
//                    and for a pattern or a shared stream, its largest link's buffers once more
#pragma once

#include "streams/topology.hpp"

namespace tensorheap::daemon {

/// How many descriptors the streams of the client's process may have open, if it has said.
[[nodiscard]] std::optional<std::uint32_t> descriptor_budget(const Client& client);

/// For ordinary pools, by publisher: the most buffers that it will have at once.
using PoolSizes = std::map<Id, std::uint64_t>;

/// What processes were seen to have free, so that one plan looks only once at each.
using FreeDescriptors = std::map<pid_t, std::optional<std::uint32_t>>;

/// Refuses a proposal that would take the process of any of `involved` further beyond its budget,
/// or beyond what it is seen to have free. That process is then asked to state its budget afresh.
/// `involved` starts with the newcomer, if there is one.
[[nodiscard]] Result<> check_descriptors(const Topology& topology, const PoolSizes& sizes,
                                         const Endpoints& involved, FreeDescriptors& seen);

/// Memory with no fds of its own lies in the fd store as an unread packet, which the kernel counts
/// against the daemon's user. This is how many such buffers there are, reserved ones included.
[[nodiscard]] std::uint64_t stored_packets(const Ledger& ledger);

/// Refuses a proposal after which those would leave a publisher of that same user too little room
/// to pass descriptors. `before` is their number without it.
[[nodiscard]] Result<> check_stored_packets(const Topology& topology, std::uint64_t before);

}  // namespace tensorheap::daemon
