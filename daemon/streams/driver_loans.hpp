// The buffers of a given pool, such as a driver's, cannot be replaced. When their publisher
// restarts, or a stage that forwarded them has gone, readers whom the publisher cannot see may
// still have them. So each is withheld from the publisher until no other link shows it, in its
// queue or in its abi::DriverLoans.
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

/// Has these buffers of the publisher's given pool sent to it, each once it is safe to write.
void send_when_free(Ledger& ledger, Endpoint& publisher, const IdList& buffers);
/// Looks again at all that is withheld.
void release_withheld(Ledger& ledger);

}  // namespace tensorheap::daemon
