// Publishers and subscribers come and go. A call that fails leaves the ledger as it was.
#pragma once

#include "ledger/stock.hpp"

namespace tensorheap::daemon {

/// A stream's layout travels in one packet with its buffers.
inline constexpr std::size_t max_stream_layout_bytes = 64 << 10;

[[nodiscard]] Result<Endpoint*> publish(Ledger& ledger, Stock& stock, Client& client,
                                        const v1::PublishRequest& request);
[[nodiscard]] Result<Endpoint*> subscribe(Ledger& ledger, Stock& stock, Client& client,
                                          const v1::SubscribeRequest& request);
[[nodiscard]] Result<> forward(Ledger& ledger, Stock& stock, Client& client,
                               const v1::ForwardRequest& request);
/// Gives the client's publisher a new pool.
[[nodiscard]] Result<> renew_pool(Ledger& ledger, Stock& stock, Client& client, Id publisher);
/// Ends the endpoint, if it is the client's.
void close_endpoint(Ledger& ledger, Client& client, Id endpoint);

/// Ends everything that the client has, and the client.
void end_client(Ledger& ledger, Client& client);

}  // namespace tensorheap::daemon
