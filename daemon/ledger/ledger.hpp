#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>

#include "config/config.hpp"
#include "heaps/heap.hpp"
#include "layout/fit.hpp"
#include "ledger/entities.hpp"
#include "tensorheap/v1/allocator.pb.h"
#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::daemon {

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr const char* imported_heap = "imported";

/// What has happened to the ledger since it was last saved.
struct Changes {
  std::set<Id> touched;
  std::set<FdKey> new_fds;
  std::vector<FdKey> dropped_fds;
  /// Clients with an endpoint that is due an update.
  std::set<Id> to_update;
  std::vector<v1::Event> events;
  /// A call that had to wait may succeed now.
  bool worth_retrying = false;
};

/// Every client, buffer, endpoint and link, with their charges and indexes. It does no I/O of its
/// own, and is for one thread at a time. The rules are in buffers.hpp and streams/streams.hpp.
class Ledger {
 public:
  Ledger(Config initial, std::vector<std::unique_ptr<heaps::Heap>> all_heaps)
      : config(std::move(initial)), heaps(std::move(all_heaps)) {}

  Config config;
  const std::vector<std::unique_ptr<heaps::Heap>> heaps;
  /// How many descriptors the entities may take in all.
  std::uint64_t fd_limit = unlimited;
  /// A user who is no danger to the daemon, since it could kill it.
  uid_t own_uid = 0;
  /// Unless this is set, only refusals become events.
  bool watched = false;
  state::Totals totals;
  Changes changes;

  // Before the entities, whose charges it must outlive.
  Accounts accounts;
  std::map<Id, Client> clients;
  std::map<Id, Buffer> buffers;
  std::map<Id, Endpoint> endpoints;
  std::map<Id, Link> links;

  std::unordered_map<std::string, Id> by_cookie;
  std::map<std::string, Id> kept;
  std::map<std::string, Stream> streams;
  /// When each token's hold ends, and on which buffer.
  std::set<std::pair<std::int64_t, Id>> expiries;

  Id next_id();
  /// The entity's record, which will be saved.
  template <typename Entity>
  auto& edit(Entity& entity) {
    changes.touched.insert(entity.id());
    return entity.record;
  }

  // These enter an entity, new or restored, with its charge and indexes. They check nothing.
  Client& add(Client client);
  Buffer& add(Buffer buffer);
  Endpoint& add(Endpoint endpoint);
  Link& add(Link link);
  // These take one out. Nothing may refer to it any more.
  void erase(Client& client);
  void erase(Buffer& buffer);
  void erase(Endpoint& endpoint);
  void erase(Link& link);

  /// After a change to the buffer's owner, or to the size of its record.
  void recharge(Buffer& buffer);
  /// Closes one end of a link, if it is still open.
  void close_end(Link& link, FdKey::Role role);
  void mark_due(const Endpoint& endpoint);

  [[nodiscard]] heaps::Heap* find_heap(std::string_view name) const;
  [[nodiscard]] std::uint64_t limit_of(const heaps::Heap& heap) const;
  state::HeapTotals& totals_of(const std::string& heap);
  [[nodiscard]] Client& client_of(const Endpoint& endpoint) {
    return clients.at(endpoint.record.client());
  }

  /// Adds an event, for the caller to fill in further. Null if nobody would see it.
  v1::Event* announce(v1::Event::Kind kind, Id client, uid_t uid);
  /// `client` may be 0.
  [[nodiscard]] v1::Process process(Id client, uid_t uid) const;

 private:
  void note_fds(Id id, const std::string& roles, bool added);
};

template <typename Entity>
[[nodiscard]] Entity* find(std::map<Id, Entity>& table, Id id) {
  const auto found = table.find(id);
  return found == table.end() ? nullptr : &found->second;
}

using IdList = google::protobuf::RepeatedField<std::uint64_t>;
[[nodiscard]] inline bool contains(const IdList& ids, Id id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}
inline void remove_id(IdList& ids, Id id) {
  ids.erase(std::remove(ids.begin(), ids.end(), id), ids.end());
}

/// `detector (pid 812)`.
[[nodiscard]] std::string label(const Client& client);
/// `label(client)`, unless `viewer` may not inspect it.
[[nodiscard]] std::string label_for(const Ledger& ledger, const Client& viewer,
                                    const Client& client);

/// Hex digits of `bytes` bytes from the kernel's generator.
[[nodiscard]] std::string random_hex(std::size_t bytes);

/// `what` is like "a buffer's name".
[[nodiscard]] Result<> check_name(const std::string& name, std::string_view what);
/// For streams and kept buffers, whose names are looked up beside ids.
[[nodiscard]] Result<> check_public_name(const std::string& name, std::string_view what);

/// The client's own needs, as the party `who`, and those of each device that it names.
[[nodiscard]] Result<std::vector<Party>> parties_of(const Ledger& ledger, const std::string& who,
                                                    const v1::Requirements& requirements);

}  // namespace tensorheap::daemon
