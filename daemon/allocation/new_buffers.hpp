// The ways in which a client gets a buffer that is new to the ledger: allocating and importing.
#pragma once

#include "allocation/task.hpp"
#include "ledger/buffers.hpp"

namespace tensorheap::daemon {

/// The task ends in a new buffer, one that is reused, or a kept one of that name.
[[nodiscard]] Result<TaskPtr<Grant>> allocate(Ledger& ledger, Client& client,
                                              const v1::AllocateRequest& request);
/// Lets others open a buffer that was allocated with `keep`.
[[nodiscard]] Result<> commit_kept(Ledger& ledger, Client& client,
                                   const v1::CommitRequest& request);
[[nodiscard]] Result<Grant> import_memory(Ledger& ledger, Client& client,
                                          const v1::ImportRequest& request, Memory memory);

}  // namespace tensorheap::daemon
