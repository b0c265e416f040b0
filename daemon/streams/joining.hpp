// The calls that add to a stream. Each checks its request, and gives a task that ends in the id of
// the new endpoint, if there is one. A task that fails leaves the ledger as it was.
#pragma once

#include "allocation/task.hpp"

namespace tensorheap::daemon {

/// A stream's layout travels in one packet with its buffers.
inline constexpr std::size_t max_stream_layout_bytes = 64 << 10;

/// A waiting subscriber that cannot be served is told why, and does not keep the stream from
/// starting.
[[nodiscard]] Result<TaskPtr<Id>> publish(Ledger& ledger, Client& client,
                                          const v1::PublishRequest& request);
[[nodiscard]] Result<TaskPtr<Id>> subscribe(Ledger& ledger, Client& client,
                                            const v1::SubscribeRequest& request);
[[nodiscard]] Result<TaskPtr<>> forward(Ledger& ledger, Client& client,
                                        const v1::ForwardRequest& request);
/// As forward(), for a stage that does not wait for an answer. False if it changed nothing.
bool forward_unasked(Ledger& ledger, Client& client, Id subscriber, Id publisher);

void announce_endpoint(Ledger& ledger, v1::Event::Kind kind, const Endpoint& endpoint);

}  // namespace tensorheap::daemon
