// Checks a request to publish or subscribe, and turns it into an endpoint that is not in the
// ledger.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// A stream's layout travels in one packet with its buffers.
inline constexpr std::size_t max_stream_layout_bytes = 64 << 10;

/// It has no pool yet, even if the request gives one.
[[nodiscard]] Result<Endpoint> draft_publisher(Ledger& ledger, const Client& client,
                                               const v1::PublishRequest& request);
[[nodiscard]] Result<Endpoint> draft_subscriber(Ledger& ledger, const Client& client,
                                                const v1::SubscribeRequest& request);

}  // namespace tensorheap::daemon
