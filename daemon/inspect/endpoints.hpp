// One publisher or subscriber as the Inspector reports it, with its counters from shared memory.
#pragma once

#include <span>

#include "inspect/reports.hpp"

namespace tensorheap::daemon {

[[nodiscard]] std::uint64_t age_ns(std::int64_t since_ns);

[[nodiscard]] const abi::PublisherCounters& counters_of(Ledger& ledger, const Endpoint& publisher);
/// That of its pool, if it has one.
[[nodiscard]] v1::Layout layout_of(Ledger& ledger, const Endpoint& publisher);

[[nodiscard]] v1::PublisherEntry publisher_entry(const Viewer& viewer, const Endpoint& publisher);
/// With the counters of `links`.
[[nodiscard]] v1::SubscriberEntry subscriber_entry(const Viewer& viewer, const Endpoint& subscriber,
                                                   std::span<const Link* const> links);

}  // namespace tensorheap::daemon
