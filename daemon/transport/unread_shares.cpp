#include "transport/unread_shares.hpp"

#include "streams/open_files.hpp"

namespace tensorheap::daemon {
namespace {

bool sends_fds_on_links(const Ledger& ledger, const Client& client) {
  return std::ranges::any_of(client.endpoints, [&](Id id) {
    const Endpoint& endpoint = ledger.endpoint(id);
    return !endpoint.links.empty() &&
           (endpoint.record.has_publisher() || endpoint.record.subscriber().returns_fences());
  });
}

/// 0 if it is not known.
std::uint64_t file_limit_of(Client& client) {
  // A new limit shows as a new budget, which is far cheaper to read.
  const std::uint32_t budget = client.page().stream_fds;
  if (client.file_limit.read_at_budget != budget) {
    // A sandbox may hide the process. Its budget is its limit less its other files and some slack.
    const auto limit = open_files_limit(client.record.credentials().pid());
    client.file_limit = {limit.value_or(budget), budget};
  }
  return client.file_limit.value;
}

}  // namespace

void post_unread_shares(Ledger& ledger, uid_t uid) {
  const std::uint64_t shares = ledger.accounts().of_user(uid).total.unread_shares;
  std::vector<Client*> senders;
  const auto& processes = ledger.processes();
  for (auto at = processes.lower_bound({uid, INT32_MIN, 0});
       at != processes.end() && std::get<0>(at->first) == uid; ++at) {
    for (const Id id : at->second) {
      Client& client = ledger.client(id);
      if (sends_fds_on_links(ledger, client)) {
        senders.push_back(&client);
      } else {
        client.page().unread_shares = static_cast<std::uint32_t>(shares);
      }
    }
  }
  // Root is exempt, so its processes need not hold back for each other.
  const auto limit_of = [&](Client* client) { return uid == 0 ? 0 : file_limit_of(*client); };
  std::uint64_t lowest = unlimited;
  for (Client* client : senders) {
    if (const std::uint64_t limit = limit_of(client); limit != 0) lowest = std::min(lowest, limit);
  }
  for (Client* client : senders) {
    const std::uint64_t scaled = std::max(shares, shares * limit_of(client) / lowest);
    client->page().unread_shares =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(scaled, UINT32_MAX));
  }
}

}  // namespace tensorheap::daemon
