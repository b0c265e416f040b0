// What `tensorheap watch` and the log are told of endpoints.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

// A worker or a caller is announced once, by its REQUESTS endpoint.
void announce_joined(Ledger& ledger, const Endpoint& endpoint);
void announce_left(Ledger& ledger, const Endpoint& endpoint);
/// For a publisher that stays, with its retained frames.
void announce_finished(Ledger& ledger, const Endpoint& publisher);

}  // namespace tensorheap::daemon
