// The memfd that the daemon shares with each client: an abi::ClientPage, then an abi::NoticeRing.
#pragma once

#include "error/fail.hpp"
#include "ledger/entities.hpp"

namespace tensorheap::daemon {

inline constexpr std::size_t client_page_size = sizeof(abi::ClientPage) + sizeof(abi::NoticeRing);

/// Maps the client's `page_fd`, and says there which revision this daemon has.
[[nodiscard]] inline Result<> map_page(Client& client) {
  if (auto whole = Mapping::of_control(client.page_fd.get(), client_page_size)) {
    client.page_mapping = std::move(*whole);
    client.notices =
        reinterpret_cast<abi::NoticeRing*>(client.page_mapping.data() + sizeof(abi::ClientPage));
  } else if (whole.error().code != Code::protocol) {
    return Failure(whole.error());
  } else {
    // It has no ring, like all that a daemon before revision 1 made.
    TH_ASSIGN(client.page_mapping,
              Mapping::of_control(client.page_fd.get(), sizeof(abi::ClientPage)));
  }
  client.page().daemon_revision = abi::revision;
  return {};
}

[[nodiscard]] inline Result<> create_page(Client& client) {
  auto made = create_memfd("th-page", client_page_size);
  // Under a low limit on file size, a client can do without the ring.
  if (!made && made.error().code == Code::too_large) {
    made = create_memfd("th-page", sizeof(abi::ClientPage));
  }
  TH_ASSIGN(client.page_fd, std::move(made));
  return map_page(client);
}

}  // namespace tensorheap::daemon
