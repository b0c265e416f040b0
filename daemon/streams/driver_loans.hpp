// The buffers of a given pool, such as a driver's, cannot be replaced. When their publisher
// restarts, or a stage that forwarded them has gone, readers whom the publisher cannot see may
// still have them. So each is withheld from the publisher until no other link shows it, in its
// queue or in its abi::DriverLoans. A subscriber that closes leaves its pending release fences with
// the daemon, and those withhold their buffers too, for as long as its client lives.
//
// Either side can write anything in a link. It is therefore believed only about the buffers that
// could have reached it, which its record lists.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Brings those lists up to date for the links of a publisher, and of all that it forwards to. Call
/// it when frames have a new way to go.
void trace_given_buffers(Ledger& ledger, const Endpoint& publisher);
/// Whether any of them is queued on the link, or on loan over it.
[[nodiscard]] bool has_given_buffers(const Link& link);

/// For v1::Note::fenced_link. False if the link is not the client's or has no such buffer, or if
/// there is no room for the fence.
bool keep_left_fence(Ledger& ledger, Client& client, Id link, std::uint32_t slot, UniqueFd fence);

/// Has these buffers of the publisher's given pool sent to it, each once it is safe to write.
void send_when_free(Ledger& ledger, Endpoint& publisher, const IdList& buffers);
/// Looks again at all that is withheld, and closes the left fences that have signalled.
void release_withheld(Ledger& ledger);

}  // namespace tensorheap::daemon
