// Retained frames. A publisher keeps its last frames, with their descriptors, as the first packet
// of a socket that the daemon has too. So a late subscriber gets them with its link, even while the
// publisher makes no call, or has finished.
#pragma once

#include "ledger/ledger.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::daemon {

/// For abi::max_retain frames, each with its planes and a fence.
inline constexpr std::size_t max_retained_fds = 40;

// These two do nothing, and are false, unless the id is of the client's publisher with `retain`.

/// Takes the one socket of v1::Note::retained_by, if the publisher has none.
bool keep_retained_socket(Ledger& ledger, Client& client, Id publisher, std::vector<UniqueFd> fds);
/// Ends the publisher's frames, but keeps it for late subscribers.
bool finish_retaining(Ledger& ledger, Client& client, Id publisher);

/// The publisher's latest v1::Retained, for a link that starts with that. Nothing if there is none
/// that its subscriber could use. It fails only for want of descriptors.
[[nodiscard]] Result<std::optional<Packet>> peek_retained(const Ledger& ledger, const Link& link);

/// For a live link that is about to go, or to be `cut` while its subscriber stays. If the publisher
/// has not met it, this warns it that its retained frames may be in use.
void warn_of_unmet_link(const Ledger& ledger, const Link& link, bool cut);

}  // namespace tensorheap::daemon
