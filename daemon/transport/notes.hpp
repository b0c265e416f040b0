// What a client tells the daemon without waiting for an answer: Notes on fd.sock, and the Notices
// in them and in its page. Any of it may come twice, after a crash.
#pragma once

#include "ledger/ledger.hpp"
#include "tensorheap/v1/fd_socket.pb.h"

namespace tensorheap::daemon {

/// Whether the note has a request that is to be answered.
[[nodiscard]] inline bool has_call(const v1::Note& note) {
  return !note.allocate().empty() || !note.open().empty() || !note.share().empty();
}

// Each of these two is false if it changed nothing.

/// All of the note but its call.
bool apply_note(Ledger& ledger, Client& client, const v1::Note& note, std::vector<UniqueFd> fds);
/// `word` is from abi::pack_notice(). Kinds that this daemon does not know are ignored.
bool apply_notice(Ledger& ledger, Client& client, std::uint64_t word);

/// Takes back the hold or the endpoint that the client's last call made. A token that it
/// opened holds its buffer again.
void undo_last_call(Ledger& ledger, Client& client);

}  // namespace tensorheap::daemon
