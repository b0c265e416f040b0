// What takes something out of a stream. None of it can fail.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

// Each does nothing, and is false, unless the id is of the right kind and is the client's.

/// `status` is what a publisher's subscribers are told.
bool close_endpoint(Ledger& ledger, Client& client, Id endpoint,
                    abi::PublisherStatus status = abi::gone);
/// The subscriber has closed, but still holds frames. It keeps its share of the pools that it has
/// them from, and is not linked again.
bool begin_leaving(Ledger& ledger, Client& client, Id subscriber);
/// The publisher no longer has this buffer. It gets another, or the same again if the pool is
/// given.
bool lose_buffer(Ledger& ledger, Client& client, Id buffer, std::int64_t now_ns);
/// The same for all of an ordinary pool.
bool lose_pool(Ledger& ledger, Client& client, Id publisher, std::int64_t now_ns);
/// The publisher never used this link. Its subscriber waits for another.
bool lose_link(Ledger& ledger, Client& client, Id link, std::int64_t now_ns);

/// Ends everything that the client has, and the client.
void end_client(Ledger& ledger, Client& client);

}  // namespace tensorheap::daemon
