// Bringing a pool to the size and the kind that its demand calls for, and who pays for each buffer.
#pragma once

#include "allocation/reservation.hpp"
#include "streams/demand.hpp"

namespace tensorheap::daemon {

inline constexpr std::uint32_t max_pool_buffers = 8192;

struct PoolPlan {
  Id publisher = 0;
  /// The present buffers do not meet the needs, and all go.
  bool replace = false;
  Needs needs;
  std::vector<MemoryRequest> additions;
  /// The most buffers that the publisher has at once, which includes a pool being replaced.
  std::uint64_t peak_size = 0;
};

/// Fails if the parties cannot agree on a pool, or a given pool is too small. It leaves aside
/// whether there is room for the additions.
[[nodiscard]] Result<PoolPlan> plan_pool(const Topology& topology, const Endpoint& publisher,
                                         const std::vector<Share>& demand);
/// Carries out all of the plan but its additions, which add_to_pool() takes.
void prepare_pool(Ledger& ledger, const PoolPlan& plan);
/// For a new buffer whose `pool_of` is set.
void add_to_pool(Ledger& ledger, Buffer& buffer);

/// Whether the pool has too few buffers for those who are served.
[[nodiscard]] bool is_short(const Topology& topology, const Endpoint& publisher);
/// Takes out, newest first, what nobody needs any more. The charge for what stays passes from those
/// who have left to those who need it, as far as their quotas allow.
void shrink_pool(Ledger& ledger, Endpoint& publisher);
void remove_from_pool(Ledger& ledger, Endpoint& publisher, const std::set<Id>& buffers);
void empty_pool(Ledger& ledger, Endpoint& publisher);

}  // namespace tensorheap::daemon
