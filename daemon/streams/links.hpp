// Who may be linked to whom, and the life of a link.
#pragma once

#include "error/fail.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

inline constexpr std::size_t max_subscribers = 256;
[[nodiscard]] Failure too_many_subscribers();

/// The access rules, consent to the lossless policy, and the layout that the subscriber expects.
[[nodiscard]] Result<> check_admission(Ledger& ledger, const Endpoint& publisher,
                                       const Endpoint& subscriber);

/// Makes a link's shared memory and sockets. It is not in the ledger until start_link().
[[nodiscard]] Result<Link> prepare_link(Ledger& ledger, const Endpoint& publisher,
                                        const Endpoint& subscriber);
void start_link(Ledger& ledger, Link link);

/// Tells the subscriber that its publisher has gone. Frames already sent can still be received.
void orphan_link(Ledger& ledger, Link& link);

}  // namespace tensorheap::daemon
