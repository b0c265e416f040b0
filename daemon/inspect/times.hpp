// Where the time goes, from the samples that clients write (base/link/samples.hpp).
#pragma once

#include <span>

#include "inspect/reports.hpp"

namespace tensorheap::daemon {

/// These leave `times` unset if there is nothing to tell.
void add_times(const Ledger& ledger, const Endpoint& publisher, v1::PublisherEntry& entry);
void add_times(const Ledger& ledger, std::span<const Link* const> links,
               v1::SubscriberEntry& entry);

[[nodiscard]] v1::TrackList list_tracks(const Viewer& viewer, const v1::TrackRequest& request);

}  // namespace tensorheap::daemon
