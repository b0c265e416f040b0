#include "ledger/limits.hpp"

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "ledger/reuse.hpp"

namespace tensorheap::daemon {
namespace {

std::uint64_t left_of(std::uint64_t limit, std::uint64_t used) {
  return limit - std::min(limit, used);
}

/// How `wanted` would break `quota`, if it would.
std::optional<std::string> breach(const Quota& quota, const Usage& used, const Usage& wanted) {
  if (wanted.bytes > left_of(quota.bytes, used.bytes)) {
    return concat(human_size(left_of(quota.bytes, used.bytes)), " left of a quota of ",
                  human_size(quota.bytes));
  }
  const auto counts = {
      std::tuple("buffers", quota.buffers, used.buffers, wanted.buffers),
      std::tuple("streams", quota.streams, used.streams, wanted.streams),
      std::tuple("connections", quota.connections, used.connections, wanted.connections)};
  for (const auto& [noun, limit, have, more] : counts) {
    if (more > left_of(limit, have)) {
      return concat(left_of(limit, have), " left of a quota of ", limit, ' ', noun);
    }
  }
  return std::nullopt;
}

Result<> check_daemon_room(const Ledger& ledger, Payer payer, const Usage& wanted) {
  const Usage& user = ledger.accounts().of_user(payer.uid).total;
  if (wanted.record_bytes > left_of(max_record_bytes_per_user, user.record_bytes)) {
    return fail(Code::quota_exceeded, "the layouts, regions and tokens of uid ", payer.uid,
                " would take more than ", human_size(max_record_bytes_per_user));
  }
  const std::uint64_t fds = ledger.accounts().of_all().total.fds;
  if (wanted.fds > left_of(ledger.fd_limit, fds)) {
    return fail(Code::out_of_fds, "the daemon has ", fds, " of its ", ledger.fd_limit,
                " file descriptors in use. Release buffers, or raise its limit on open files "
                "and the size of its fd store");
  }
  if (!is_trusted(ledger, payer.uid) && wanted.fds > left_of(ledger.fd_limit / 4 * 3, user.fds)) {
    return fail(Code::out_of_fds, "uid ", payer.uid, " takes three quarters of the daemon's ",
                ledger.fd_limit, " file descriptors, and the rest are for other users");
  }
  return {};
}

/// Heaps of ordinary RAM have one default limit between them. A configured limit is a heap's own.
bool shares_ram_budget(const Ledger& ledger, const heaps::Heap& heap) {
  if (!heap.info().system_ram) return false;
  const auto found = ledger.config.heaps.find(heap.info().name);
  return found == ledger.config.heaps.end() || !found->second.limit;
}

/// What other users have yet to take of their guarantees.
std::uint64_t guaranteed_to_others(const Ledger& ledger, uid_t asker, const heaps::Heap& heap) {
  const std::string& name = heap.info().name;
  const auto found = ledger.config.heaps.find(name);
  if (found == ledger.config.heaps.end()) return 0;
  std::uint64_t sum = 0;
  for (const auto& [uid, share] : found->second.guarantees) {
    if (uid == asker) continue;
    sum = saturating_add(sum, left_of(share, ledger.accounts().of_user(uid).on(name).bytes));
  }
  return sum;
}

}  // namespace

Result<> check_quotas(const Ledger& ledger, Payer payer, const Usage& wanted,
                      const std::string& heap) {
  const Config& config = ledger.config;
  const Account& client = ledger.accounts().of_client(payer.client);
  const Account& user = ledger.accounts().of_user(payer.uid);
  const auto refuse = [&](bool of_client, const std::string& how, const std::string& where) {
    const auto found = ledger.clients().find(payer.client);
    const bool known = found != ledger.clients().end();
    return fail(
        Code::quota_exceeded, of_client && known ? label(found->second) : concat("uid ", payer.uid),
        " has ", how, of_client ? " per client" : " per user", where.empty() ? "" : " on ", where,
        ". ",
        known && wanted.buffers > 0 ? largest_holders(ledger, found->second, where, true) : "",
        "Release some, or raise the quota in the daemon's configuration");
  };
  const auto own = config.users.find(payer.uid);
  const Quota& per_user = own == config.users.end() ? config.per_user : own->second;
  if (const auto how = breach(config.per_client, client.total, wanted)) {
    return refuse(true, *how, {});
  }
  if (const auto how = breach(per_user, user.total, wanted)) return refuse(false, *how, {});
  if (const auto found = config.heaps.find(heap); found != config.heaps.end()) {
    if (const auto how = breach(found->second.per_client, client.on(heap), wanted)) {
      return refuse(true, *how, heap);
    }
    if (const auto how = breach(found->second.per_user, user.on(heap), wanted)) {
      return refuse(false, *how, heap);
    }
  }
  return check_daemon_room(ledger, payer, wanted);
}

Result<> check_heap_limit(const Ledger& ledger, const Client& client, const heaps::Heap& heap,
                          std::uint64_t bytes) {
  const bool shared = shares_ram_budget(ledger, heap);
  const auto draws_on_budget = [&](const heaps::Heap& other) {
    return &other == &heap || (shared && shares_ram_budget(ledger, other));
  };
  std::uint64_t used = 0;
  std::uint64_t promised = 0;
  for (const auto& other : ledger.heaps) {
    if (!draws_on_budget(*other)) continue;
    used += ledger.accounts().of_all().on(other->info().name).bytes;
    promised = saturating_add(promised, guaranteed_to_others(ledger, client.uid(), *other));
  }
  const std::uint64_t limit = ledger.limit_of(heap);
  const std::uint64_t free = left_of(left_of(limit, used), promised);
  if (bytes <= free) return {};
  const std::string& name = heap.info().name;
  const std::uint64_t elsewhere = used - ledger.accounts().of_all().on(name).bytes;
  return fail(
      Code::exhausted, human_size(free), " of ", human_size(limit), " is free",
      promised == 0 ? "" : concat(", beside ", human_size(promised), " guaranteed to other users"),
      elsewhere == 0 ? "" : concat("; other heaps of the same RAM have ", human_size(elsewhere)),
      ". ", largest_holders(ledger, client, elsewhere == 0 ? name : ""), "See `tensorheap leaks`");
}

void ask_for_caches(Ledger& ledger, Payer needy, Code shortage) {
  give_up_idle(ledger, needy.uid, shortage);
  const bool everyone = shortage == Code::exhausted || shortage == Code::out_of_fds;
  if (!everyone && shortage != Code::quota_exceeded) return;
  for (const auto& [id, client] : ledger.clients()) {
    if (id != needy.client && (everyone || client.uid() == needy.uid)) ++client.page().trim;
  }
}

std::string largest_holders(const Ledger& ledger, const Client& viewer, const std::string& heap,
                            bool same_user_only) {
  const auto bytes_of = [&](const Account& account) {
    return heap.empty() ? account.total.bytes : account.on(heap).bytes;
  };
  std::map<uid_t, std::uint64_t> without_client;
  for (const auto& [uid, account] : ledger.accounts().users())
    without_client[uid] = bytes_of(account);
  std::vector<std::tuple<std::uint64_t, const Client*, uid_t>> holders;
  for (const auto& [id, client] : ledger.clients()) {
    const std::uint64_t bytes = bytes_of(ledger.accounts().of_client(id));
    without_client[client.uid()] -= bytes;
    holders.emplace_back(bytes, &client, client.uid());
  }
  for (const auto& [uid, bytes] : without_client) holders.emplace_back(bytes, nullptr, uid);
  std::ranges::sort(holders, std::greater(), [](auto& one) { return std::get<0>(one); });

  std::vector<std::string> named;
  for (const auto& [bytes, client, uid] : holders) {
    if (bytes == 0 || named.size() == 3) break;
    if (same_user_only && uid != viewer.uid()) continue;
    named.push_back(concat(client != nullptr ? label_for(ledger, viewer, *client)
                                             : concat("kept buffers of uid ", uid),
                           ' ', human_size(bytes)));
  }
  return named.empty() ? "" : concat("Largest holders: ", join(named), ". ");
}

}  // namespace tensorheap::daemon
