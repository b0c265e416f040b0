// What the daemon sends on fd.sock: as much as each client has allowance for, and the rest when it
// asks.
#pragma once

#include "ledger/ledger.hpp"
#include "tensorheap/v1/fd_socket.pb.h"

namespace tensorheap::daemon {

/// Code::client_stalled if the client has left too much unread to be sent a reply's fds.
[[nodiscard]] Result<> check_reading(Ledger& ledger, Client& client);
/// `buffer` may be null. `reply` is empty unless the request came in a note.
[[nodiscard]] Result<> send_reply_fds(Ledger& ledger, Client& client, std::uint64_t request_id,
                                      const Buffer* buffer, bool writable,
                                      const std::string& reply);

/// Sends the updates that the client is due, as far as its allowance goes. What they describe must
/// have been saved.
void send_updates(Ledger& ledger, Client& client);
void send_retry(Ledger& ledger, Client& client);

}  // namespace tensorheap::daemon
