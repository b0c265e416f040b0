// Whether a charge fits the heaps' limits and the quotas, and the error if it does not.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Of the daemon's memory, for the layouts, regions and tokens of one user.
inline constexpr std::uint64_t max_record_bytes_per_user = 64 << 20;

/// Root and the daemon's own user could kill it, so it does not defend itself against them.
[[nodiscard]] inline bool is_trusted(const Ledger& ledger, uid_t uid) {
  return uid == 0 || uid == ledger.own_uid;
}

// The two checks of Ledger::charge(), which is the way to use them.
[[nodiscard]] Result<> check_quotas(const Ledger& ledger, Payer payer, const Usage& wanted,
                                    const std::string& heap = {});
[[nodiscard]] Result<> check_heap_limit(const Ledger& ledger, const Client& client,
                                        const heaps::Heap& heap, std::uint64_t bytes);

/// Asks those whose reuse caches could end a shortage to give them up, but for `needy` itself.
/// It evicts idle buffers too, in case the shortage is a heap's own and no charge has met it.
void ask_for_caches(Ledger& ledger, Payer needy, Code shortage);

/// "Largest holders: ...", as far as `viewer` may know them. An empty `heap` means all heaps.
[[nodiscard]] std::string largest_holders(const Ledger& ledger, const Client& viewer,
                                          const std::string& heap, bool same_user_only = false);

}  // namespace tensorheap::daemon
