// No refusal is for ever. What a publisher's stream wants and does not have follows from the
// ledger: subscribers that wait or are paused, room for fences or a forward, lost buffers. Such
// publishers are on the `wanting` watchlist, and are tried again whenever anything is freed or
// changes.
#pragma once

#include "allocation/task.hpp"

namespace tensorheap::daemon {

/// The publisher's stream has a new want.
void retry_now(Ledger& ledger, Endpoint& publisher);
/// The same for every stream: after a restart, or when the access rules may have changed.
void retry_all(Ledger& ledger);
/// The same for a buffer or a link that the publisher has lost. One that keeps losing what it is
/// sent gets only a few tries a second, or it and the daemon would spin.
void retry_after_loss(Ledger& ledger, Endpoint& publisher, std::int64_t now_ns);
/// A want has been refused for this reason. If its subscriber has had `earlier` such refusals from
/// other publishers, it is polled that much less often: when one is granted, all are tried again.
void retry_later(Ledger& ledger, Endpoint& publisher, Code reason, const Reservation& tried,
                 std::size_t earlier = 0);
/// A task has had memory reserved for a long time, which others may have been refused for.
void retry_after_slow_task(Ledger& ledger);

[[nodiscard]] bool has_wants(const Ledger& ledger, const Endpoint& publisher);
/// Meets as many of them as fit. If the pool is short and cannot be refilled, that includes pausing
/// the newest subscribers until it suffices.
[[nodiscard]] TaskPtr<> meet_wants(Ledger& ledger, const Endpoint& publisher);

}  // namespace tensorheap::daemon
