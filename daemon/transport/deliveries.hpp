// What the daemon sends on fd.sock and writes in a client's page: as much as the client has
// allowance for, and the rest when it asks.
#pragma once

#include "ledger/ledger.hpp"
#include "tensorheap/v1/fd_socket.pb.h"

namespace tensorheap::daemon {

/// False if the client cannot be sent it.
[[nodiscard]] bool send_welcome(Ledger& ledger, Client& client);
/// Tells a connection to fd.sock why it is turned away.
void refuse_connection(int socket, const Error& error);

/// Code::client_stalled if the client has left too much unread to be sent a reply's fds.
[[nodiscard]] Result<> check_reading(Ledger& ledger, Client& client);
/// `buffer` may be null. `reply` is empty unless the request came in a note.
[[nodiscard]] Result<> send_reply_fds(Ledger& ledger, Client& client, std::uint64_t request_id,
                                      const Buffer* buffer, bool writable,
                                      const std::string& reply);

/// Sends the updates that the client is due, as far as its allowance goes. What they describe must
/// have been saved. False if the daemon itself was short of something, and should try again soon.
[[nodiscard]] bool send_updates(Ledger& ledger, Client& client);
/// The subscribers' part of that. Do it for every client first, so that a subscriber knows of its
/// link by the time that there can be a frame on it.
void send_subscriber_updates(Ledger& ledger, Client& client);
void send_retry(Ledger& ledger, Client& client);

}  // namespace tensorheap::daemon
