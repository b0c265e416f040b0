// Reuse of buffers that other processes have seen.
//
//              the last hold or token ends              its creator allocates the like
//     IN USE -------------------------------> IDLE ------------------------------------> IN USE,
//                                              |       (only if no viewer is left)       next id
//                                              | spoiled, evicted, or its creator has gone
//                                              v
//                                            FREED
//
// A client becomes a *viewer* by holding the buffer, and stays one until it declares that it can no
// longer see the memory. Whatever is not declared spoils the buffer, so silence is safe.
//
// A *cacher* has declared that, but keeps its mapping for the next use. It has no thread with which
// to give that up, so the daemon frees a clean buffer by taking the pages out of its memfd. It
// cannot do that to a spoiled one, which stays charged to a cacher until the last has unmapped it.
#pragma once

#include "layout/fit.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Whether the client declares how it leaves its buffers. The first release's does not.
[[nodiscard]] inline bool declares(const Client& client) { return client.page().cache_room != 0; }

/// No client, token, pool or name has it. If it is in the ledger all the same, it is cached.
[[nodiscard]] bool is_idle(const Buffer& buffer);

/// Has a new buffer return to `creator`, if its memory is worth that. Call it before hold().
void allow_reuse(const Client& creator, Buffer& buffer, const Needs& needs);
/// For hold(). True if the buffer may still be reused, and so awaits the client's declaration.
bool add_viewer(Ledger& ledger, Client& client, Buffer& buffer);
/// Rules out reuse for good. Call reconsider() afterwards, unless the buffer is in use.
void spoil(Ledger& ledger, Buffer& buffer);
/// Applies a notice from `clean` to `unwanted`. False if it changed nothing.
bool declare(Ledger& ledger, Client& client, Id buffer, abi::Notice what);
/// Spoils what a client that is ending has not declared clean, and counts its mappings as gone.
void end_viewing(Ledger& ledger, Client& client);

/// For reconsider(): puts an idle buffer in a client's cache and on its account. False if there is
/// no reason to keep it. Call trim_idle() for that client afterwards.
[[nodiscard]] bool keep_idle(Ledger& ledger, Buffer& buffer);
/// Takes the buffer off its owner's list of idle ones. False if it was not there.
bool leave_idle(Ledger& ledger, const Buffer& buffer);

/// What the client's page allows the daemon to keep for it.
[[nodiscard]] std::uint64_t cache_room(const Client& client);
/// Evicts the oldest buffers that wait for the client, until the rest have at most `bytes`. False
/// if there was none to evict.
bool trim_idle(Ledger& ledger, Client& client, std::uint64_t bytes);
/// Evicts every idle buffer that could end this shortage of a user's. False if there was none.
bool give_up_idle(Ledger& ledger, uid_t needy, Code shortage);

/// Whether the buffer's memory would do for a request that needs `capacity` bytes.
[[nodiscard]] bool suits(const Buffer& buffer, const Fitted& fitted, std::uint64_t capacity);
/// The buffer of `heap` that returned to the client last, of those that suit and waste little.
[[nodiscard]] Buffer* find_reusable(Ledger& ledger, const Client& client, const std::string& heap,
                                    const Fitted& fitted, std::uint64_t capacity);

}  // namespace tensorheap::daemon
