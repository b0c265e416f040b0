// The life of a buffer: who holds it, who pays for it, and when it goes.
#pragma once

#include "layout/fit.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

struct NewBuffer {
  Id id = 0;
  std::string name;
  std::string heap;
  Traits traits;
  Fitted fitted;
  Memory memory;
};

/// A hold that a call gave.
struct Grant {
  Buffer* buffer = nullptr;
  bool writable = false;
  bool created = false;
  bool reused = false;
  /// The client is to declare how it leaves the buffer.
  bool reusable = false;
  /// The client has the fds already.
  bool has_fds = false;
  /// The client did not hold the buffer before.
  bool first_hold = false;
  /// The hold of the token that was opened, if it had one.
  std::optional<state::Sharing::Keep> ended_keep;
};

/// Enters a buffer that `owner` pays for. Hold it or put it in a pool next.
Buffer& create_buffer(Ledger& ledger, Client& owner, NewBuffer made);
Grant hold(Ledger& ledger, Client& client, Buffer& buffer, bool writable);
/// Ends the client's hold. False if it had none.
bool release(Ledger& ledger, Client& client, Id buffer);
void release_all(Ledger& ledger, Client& client);
/// After a reference has gone: frees or caches the buffer, or finds it a payer that still has a
/// part in it.
void reconsider(Ledger& ledger, Buffer& buffer);
/// Takes the buffer out of its owner's reuse cache for good, so that its id stays as it is.
void end_caching(Ledger& ledger, Buffer& buffer);
/// The same without the owner's asking, so it tells the owner. False if the buffer is in that cache
/// already, or has left it under another id than `id`.
[[nodiscard]] bool take_from_caching(Ledger& ledger, Buffer& buffer, const std::string& id);

/// Gives its creator a buffer from find_reusable(), under its next id, name and layout.
[[nodiscard]] Grant reuse_idle(Ledger& ledger, Client& creator, Buffer& buffer,
                               const std::string& name, const Fitted& fitted);
/// Serves `reuse_id`: gives a buffer from the client's own cache its next name and layout. If it
/// does not suit, or has less than `capacity`, it is released and the result is null.
[[nodiscard]] Buffer* reuse_cached(Ledger& ledger, Client& client, const std::string& id,
                                   const std::string& name, const Fitted& fitted,
                                   std::uint64_t capacity);
[[nodiscard]] Result<> set_used(Ledger& ledger, Client& client, const v1::SetUsedRequest& request);
[[nodiscard]] Result<> set_regions(Ledger& ledger, Client& client,
                                   const v1::SetRegionsRequest& request);

/// "12", or "12.3" after three reuses.
[[nodiscard]] std::string public_id(const Ledger& ledger, const Buffer& buffer);
[[nodiscard]] bool is_cached(const Ledger& ledger, const Buffer& buffer);
/// Null unless `id` is a buffer's current public id.
[[nodiscard]] Buffer* find_buffer(Ledger& ledger, const std::string& id);
/// As find_buffer(), for a buffer that the client holds.
[[nodiscard]] Result<Buffer*> held_buffer(Ledger& ledger, const Client& client,
                                          const std::string& id, bool to_write = false);
[[nodiscard]] Layout layout_of(const Buffer& buffer);
[[nodiscard]] v1::Buffer describe(const Ledger& ledger, const Buffer& buffer);
/// The need that the buffer breaks, if there is one.
[[nodiscard]] std::optional<std::string> unmet_by(const Buffer& buffer, const Needs& needs);

}  // namespace tensorheap::daemon
