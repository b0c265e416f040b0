// The life of a link: made, sent to each side, claimed by the subscriber, ended, and let go of.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Makes a link's shared memory and sockets. It has no id, and is not in the ledger.
[[nodiscard]] Result<Link> make_link(const Ledger& ledger, const Endpoint& publisher,
                                     const Endpoint& subscriber);
/// Enters it under the next id, so that a publisher's links rise in the order in which it gets
/// them.
Link& start_link(Ledger& ledger, Link link);

/// Whether the daemon can take the link back from a subscriber that has been sent it but has not
/// used it. Only such a link is safe to send to a `latest` subscriber that may be asleep.
[[nodiscard]] bool is_claimable(const Ledger& ledger, const state::Link& link);
void mark_sent_to_subscriber(Ledger& ledger, Link& link);
/// Looks whether the subscriber has claimed the link, and if so closes the daemon's copy of its
/// end.
void check_claim(Ledger& ledger, Id link);

/// Tells the subscriber that its publisher has gone or finished. Frames already sent can still be
/// received.
void end_link(Ledger& ledger, Link& link, abi::PublisherStatus status);
/// No descriptors lie unread in this ended link any more. False if none were thought to.
bool note_drained(Ledger& ledger, Endpoint& subscriber, Id link);
/// Whether frames that have been queued for the subscriber can be taken away from it.
[[nodiscard]] bool may_skip_frames(const Endpoint& subscriber);
/// If so, takes back the ended links that it has not begun to use. An idle subscriber would
/// otherwise pin the pool of every publisher that it has slept through.
void retire_ended_links(Ledger& ledger, Endpoint& subscriber);
/// Erases a link that has ended, unless the daemon still has a part to play in it.
void erase_if_done(Ledger& ledger, Link& link);

}  // namespace tensorheap::daemon
