// Making and mapping the memfd that the daemon shares with each client.
#pragma once

#include "ledger/entities.hpp"
#include "link/page.hpp"

namespace tensorheap::daemon {

/// Maps the client's `page_fd`, and says there which revision this daemon has.
[[nodiscard]] inline Result<> map_page(Client& client) {
  TH_ASSIGN(client.page_mapping, map_whole_page(client.page_fd.get()));
  client.notices = notices_in(client.page_mapping);
  client.page().daemon_revision = abi::revision;
  return {};
}

[[nodiscard]] inline Result<> create_page(Client& client) {
  Result<UniqueFd> made;
  for (const std::size_t size : abi::page_sizes) {
    made = create_memfd("th-page", size);
    if (made || made.error().code != Code::too_large) break;
  }
  TH_ASSIGN(client.page_fd, std::move(made));
  return map_page(client);
}

}  // namespace tensorheap::daemon
