// Why publishers do not serve a subscriber. It is told once for each of them, and `tensorheap
// streams` shows the present reason. A caller that has a worker lacks nothing, so it is told only
// when it has none.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Returns how many publishers refused it before this one, with the same code.
std::size_t add_refusal(Ledger& ledger, Endpoint& subscriber, const Endpoint& publisher,
                        Error error);
/// The publisher serves the subscriber now, or has gone.
void remove_refusal(Ledger& ledger, Endpoint& subscriber, Id publisher);
/// After the subscriber has gained or lost a link.
void review_refusals(Ledger& ledger, Endpoint& subscriber);
/// Its `refusal` has been sent.
void mark_refusal_sent(Ledger& ledger, Endpoint& subscriber);
void clear_refusals(Ledger& ledger, Endpoint& subscriber);

}  // namespace tensorheap::daemon
