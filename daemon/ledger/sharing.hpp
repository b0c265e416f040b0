// The ways to a buffer that exists: a token, a kept buffer's name, or an id.
#pragma once

#include "ledger/buffers.hpp"

namespace tensorheap::daemon {

/// Random text, for share() to use if it needs any.
struct TokenSecrets {
  std::string secret;
  std::string serial;
};

[[nodiscard]] Result<std::string> share(Ledger& ledger, Client& client,
                                        const v1::ShareRequest& request, std::int64_t now_ns,
                                        const TokenSecrets& secrets);
/// `from_release`: the client is refused a layout that the first release does not know.
[[nodiscard]] Result<Grant> open_buffer(Ledger& ledger, Client& client,
                                        const v1::OpenRequest& request, bool from_release);
/// Ends the holds of tokens whose time is up.
void expire_tokens(Ledger& ledger, std::int64_t now_ns);

/// Whether the client may publish a stream, or create a kept buffer, under this name.
[[nodiscard]] Result<> check_may_name(const Ledger& ledger, const Client& client,
                                      const std::string& name);
/// Opens a kept buffer in place of making it, if it is what the caller would have made.
[[nodiscard]] Result<Grant> open_kept_as(Ledger& ledger, Client& client, const std::string& name,
                                         const Layout& layout, const Needs& needs);
[[nodiscard]] Result<> remove_kept(Ledger& ledger, const Client& client, const std::string& name);

}  // namespace tensorheap::daemon
