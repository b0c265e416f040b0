// How many descriptors may be sent to a client that has not read the last ones. The kernel counts
// all unread descriptors against the sender's own limit, so without a bound for each client and for
// each user, one who never reads would stop the daemon from sending to anyone.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

inline constexpr std::size_t max_unread_fds = 128;

/// How many more may be sent now, if the client is to have at most `most` unread. A client that has
/// read everything can always be sent one buffer.
[[nodiscard]] std::size_t room_for(Ledger& ledger, Client& client, std::size_t most);
void count_unread(Ledger& ledger, Client& client, std::size_t sent);

}  // namespace tensorheap::daemon
