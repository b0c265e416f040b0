// A stage's word that a subscriber's frames go on through a publisher of the same client.
#pragma once

#include "allocation/task.hpp"

namespace tensorheap::daemon {

/// A task that fails leaves the ledger as it was.
[[nodiscard]] Result<TaskPtr<>> forward(Ledger& ledger, Client& client,
                                        const v1::ForwardRequest& request);
/// As forward(), for a stage that does not wait for an answer. False if it changed nothing.
bool forward_unasked(Ledger& ledger, Client& client, Id subscriber, Id publisher);

}  // namespace tensorheap::daemon
