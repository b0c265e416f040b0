// Which heaps to ask for a buffer, and for how much.
#pragma once

#include "layout/fit.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// The bytes to ask a heap for.
[[nodiscard]] std::uint64_t capacity_for(const Fitted& fitted);

/// The heaps that `client` may use and that meet `needs`, best first. Never empty.
[[nodiscard]] Result<std::vector<heaps::Heap*>> suitable_heaps(const Ledger& ledger,
                                                               const Client& client,
                                                               const Needs& needs);

}  // namespace tensorheap::daemon
