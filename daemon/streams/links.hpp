// The life of a link: made, sent to each side, claimed by the subscriber, ended, and let go of.
#pragma once

#include "streams/topology.hpp"

namespace tensorheap::daemon {

/// How much of the past an idle `latest` subscriber can keep alive, in links that have ended with
/// frames and that no publisher has replaced.
inline constexpr std::size_t max_unread_ended_links = 64;
inline constexpr std::uint64_t max_unread_ended_bytes = 256 << 20;

/// Makes a link's shared memory and sockets. It has no id, and is not in the ledger.
[[nodiscard]] Result<Link> make_link(const Topology& topology, Pair pair);
/// Enters it under the next id, so that a publisher's links rise in the order in which it gets
/// them. `late`: the publisher may have sent frames already.
Link& start_link(Ledger& ledger, Link link, bool late);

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
/// The same for a publisher that has finished and stays. The link does not end, or the subscriber
/// would be linked again.
void finish_link(Ledger& ledger, Link& link);
/// A subscriber of revision 0 reports a refusal only while it has no link. So for a pause that it
/// must hear of, it is told that the publisher has gone. The link stays for the frames that it
/// holds, and is replaced when the pause ends.
void cut_off(Ledger& ledger, Link& link);
/// Whether the subscriber has returned all that it received.
[[nodiscard]] bool holds_nothing(const Link& link);
/// No descriptors lie unread in this ended link any more. False if none were thought to.
bool note_drained(Ledger& ledger, Endpoint& subscriber, Id link);
/// Whether frames that have been queued for the subscriber can be taken away from it.
[[nodiscard]] bool may_skip_frames(const Endpoint& subscriber);
/// If so, takes back ended links that it has not begun to use: those that `successor` replaces,
/// those with no frames, and the oldest beyond the limits above; or all, if there is no successor.
/// An idle subscriber would otherwise pin the pool of every publisher that it has slept through.
void retire_ended_links(Ledger& ledger, Endpoint& subscriber, const state::Link* successor);
/// Closes the descriptors that wait in a socket of which another process has a copy.
void empty_socket(int socket);
/// Erases a link that has ended, unless the daemon still has a part to play in it.
void erase_if_done(Ledger& ledger, Link& link);

}  // namespace tensorheap::daemon
