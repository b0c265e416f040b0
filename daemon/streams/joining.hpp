// The calls that add an endpoint. Each checks its request, and gives a task that ends in the new
// endpoint's id. A task that fails leaves the ledger as it was.
#pragma once

#include "allocation/task.hpp"

namespace tensorheap::daemon {

/// A waiting subscriber that cannot be served is told why, and does not keep the stream from
/// starting.
[[nodiscard]] Result<TaskPtr<Id>> publish(Ledger& ledger, Client& client,
                                          const v1::PublishRequest& request);
[[nodiscard]] Result<TaskPtr<Id>> subscribe(Ledger& ledger, Client& client,
                                            const v1::SubscribeRequest& request);

}  // namespace tensorheap::daemon
