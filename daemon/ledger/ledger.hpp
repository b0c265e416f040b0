#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>

#include "config/config.hpp"
#include "heaps/heap.hpp"
#include "ledger/entities.hpp"
#include "ledger/patterns.hpp"
#include "tensorheap/v1/allocator.pb.h"
#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::daemon {

inline constexpr const char* imported_heap = "imported";

/// What has happened to the ledger, for the service to save and to tell.
struct Changes {
  std::set<Id> touched;
  std::set<FdKey> new_fds;
  std::vector<FdKey> dropped_fds;
  /// Of idle buffers that made room for others. They leave the fd store first, since it may be
  /// full.
  std::vector<FdKey> evicted_fds;
  /// Of freed buffers that clients still have mapped. Its pages go once the change is saved.
  std::vector<Memory> to_empty;
  /// Clients with an endpoint that is due an update.
  std::set<Id> to_update;
  /// Users whose `unread_shares` may have changed.
  std::set<uid_t> new_shares;
  std::vector<v1::Event> events;
  /// Something has changed, so what was refused may succeed now.
  bool worth_retrying = false;
  /// The same, but only for what was refused for want of memory or quota. It is far more frequent.
  bool memory_freed = false;
};

/// Entities that wait for something that only looking again will find. An id may be stale.
struct Watchlists {
  /// Publishers with unmet wants (streams/retry.hpp).
  std::set<Id> wanting;
  /// Publishers from whom buffers are withheld (streams/driver_loans.hpp).
  std::set<Id> withholding;
  /// Clients whose closed subscribers have left fences (streams/driver_loans.hpp).
  std::set<Id> fenced;
  /// Links that have been sent to their subscriber, and that it has not been seen to claim.
  std::set<Id> unclaimed;
};

/// Every client, buffer, endpoint and link, with their charges and indexes. Entities enter and
/// leave only through add() and erase(), which keep those in step. It makes no system calls, but
/// for closing what it erases, and is for one thread at a time.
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
  /// See Status.tag in inspector.proto.
  std::string tag;
  /// Unless this is set, only refusals become events.
  bool watched = false;
  state::Totals totals;
  Changes changes;
  Watchlists watchlists;

  [[nodiscard]] const std::map<Id, Client>& clients() const { return clients_; }
  [[nodiscard]] const std::map<Id, Buffer>& buffers() const { return buffers_; }
  [[nodiscard]] const std::map<Id, Endpoint>& endpoints() const { return endpoints_; }
  [[nodiscard]] const std::map<Id, Link>& links() const { return links_; }
  [[nodiscard]] const std::map<std::string, Stream>& streams(
      v1::Channel channel = v1::FRAMES) const {
    return streams_.at(channel);
  }
  [[nodiscard]] const PatternIndex& patterns() const { return patterns_; }
  [[nodiscard]] const std::map<std::string, Id>& kept() const { return kept_; }
  /// When each token's hold ends, and on which buffer.
  [[nodiscard]] const std::set<std::pair<std::int64_t, Id>>& expiries() const { return expiries_; }
  /// The clients of each process.
  [[nodiscard]] const std::map<ProcessKey, std::set<Id>>& processes() const { return processes_; }
  [[nodiscard]] const Accounts& accounts() const { return accounts_; }

  // The id must exist.
  [[nodiscard]] Client& client(Id id) { return clients_.at(id); }
  [[nodiscard]] Buffer& buffer(Id id) { return buffers_.at(id); }
  [[nodiscard]] Endpoint& endpoint(Id id) { return endpoints_.at(id); }
  [[nodiscard]] Link& link(Id id) { return links_.at(id); }
  [[nodiscard]] Client& client_of(const Endpoint& one) { return client(one.record.client()); }
  [[nodiscard]] const Client& client(Id id) const { return clients_.at(id); }
  [[nodiscard]] const Buffer& buffer(Id id) const { return buffers_.at(id); }
  [[nodiscard]] const Endpoint& endpoint(Id id) const { return endpoints_.at(id); }
  [[nodiscard]] const Link& link(Id id) const { return links_.at(id); }
  [[nodiscard]] const Client& client_of(const Endpoint& one) const {
    return client(one.record.client());
  }

  // Null if there is none.
  [[nodiscard]] Client* find_client(Id id) { return find_in(clients_, id); }
  [[nodiscard]] Buffer* find_buffer(Id id) { return find_in(buffers_, id); }
  [[nodiscard]] Endpoint* find_endpoint(Id id) { return find_in(endpoints_, id); }
  [[nodiscard]] Link* find_link(Id id) { return find_in(links_, id); }
  [[nodiscard]] Client* find_by_cookie(const std::string& cookie);
  [[nodiscard]] heaps::Heap* find_heap(std::string_view name) const;

  /// An empty one if nobody uses the name.
  [[nodiscard]] const Stream& stream(const std::string& name,
                                     v1::Channel channel = v1::FRAMES) const;
  [[nodiscard]] const Stream& stream_of(const Endpoint& endpoint) const {
    return stream(endpoint.record.stream(), endpoint.record.channel());
  }
  /// A user's subscribers with this group, on whatever streams.
  [[nodiscard]] const std::set<Id>& group(uid_t uid, const std::string& name) const;

  Id next_id();
  std::uint64_t next_generation(const Endpoint& publisher);
  /// The entity's record, which will be saved.
  template <typename Entity>
  auto& edit(Entity& entity) {
    changes.touched.insert(entity.id());
    return entity.record;
  }

  /// Charges `payer` if that fits the heap's limit and every quota, evicting idle buffers if it
  /// must. The error's message is only the reason, to follow "cannot ...: ". `heap` is empty for
  /// what is not memory.
  [[nodiscard]] Result<Charge> charge(Payer payer, const Usage& amount,
                                      const std::string& heap = {});
  /// Accounts for what exists already, and so cannot be refused.
  [[nodiscard]] Charge book(Payer payer, const Usage& amount) {
    return accounts_.book(payer, amount);
  }

  // These enter an entity with its indexes, and book it. A new one has had its room held by a
  // charge() until now; a restored one is taken back whatever the limits have become.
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
  /// Whether the buffer would fit the quotas of `heir`, in place of its owner's.
  [[nodiscard]] bool could_inherit(Buffer& buffer, const Client& heir);
  /// Gives the buffer its machine-wide name, or frees that.
  void set_keeping(Buffer& buffer, state::Buffer::Keeping keeping);
  /// Has a token hold the buffer until about `until_ns`.
  void add_keep(Buffer& buffer, const std::string& serial, std::int64_t until_ns);
  void remove_keep(Buffer& buffer, int index);

  /// Closes one end of a link, if it is still open.
  void close_end(Link& link, FdKey::Role role);
  /// Keeps a publisher's socket of retained frames. It must have none yet.
  void set_retained(Endpoint& publisher, UniqueFd socket);
  /// The client must have no fence of that role yet.
  void add_left_fence(Client& client, const state::Client::LeftFence& record, UniqueFd fence);
  void erase_left_fence(Client& client, char role);
  /// Parts a link from its publisher.
  void detach(Link& link);
  void mark_due(const Endpoint& endpoint);

  [[nodiscard]] std::uint64_t limit_of(const heaps::Heap& heap) const;
  state::HeapTotals& totals_of(const std::string& heap);

  /// Adds an event, for the caller to fill in further. Null if nobody would see it.
  v1::Event* announce(v1::Event::Kind kind, Id client, uid_t uid);
  /// `client` may be 0.
  [[nodiscard]] v1::Process process(Id client, uid_t uid) const;

 private:
  template <typename Entity>
  [[nodiscard]] static Entity* find_in(std::map<Id, Entity>& table, Id id) {
    const auto found = table.find(id);
    return found == table.end() ? nullptr : &found->second;
  }
  void note_fds(Id id, const std::string& roles, bool added);

  // Before the entities, whose charges it must outlive.
  Accounts accounts_;
  std::map<Id, Client> clients_;
  std::map<Id, Buffer> buffers_;
  std::map<Id, Endpoint> endpoints_;
  std::map<Id, Link> links_;

  std::unordered_map<std::string, Id> by_cookie_;
  std::map<ProcessKey, std::set<Id>> processes_;
  std::map<std::string, Id> kept_;
  /// By v1::Channel.
  std::array<std::map<std::string, Stream>, v1::Channel_ARRAYSIZE> streams_;
  PatternIndex patterns_;
  std::map<std::pair<uid_t, std::string>, std::set<Id>> groups_;
  std::set<std::pair<std::int64_t, Id>> expiries_;
};

/// What the daemon spends on a client: its socket, pidfd and page, and its connection to api.sock.
inline constexpr Usage client_usage{.connections = 1, .fds = 4};
/// And on a link: its memfd and the two ends of its socket pair.
inline constexpr Usage link_usage{.fds = 3};
/// And on an endpoint: its layout, and the socket of its retained frames.
[[nodiscard]] Usage endpoint_usage(const state::Endpoint& record);

using IdList = google::protobuf::RepeatedField<std::uint64_t>;
[[nodiscard]] inline bool contains(const IdList& ids, Id id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}
template <typename Predicate>
void remove_ids(IdList& ids, Predicate goes) {
  ids.erase(std::remove_if(ids.begin(), ids.end(), goes), ids.end());
}
inline void remove_id(IdList& ids, Id id) {
  remove_ids(ids, [&](Id other) { return other == id; });
}

/// `detector (pid 812)`.
[[nodiscard]] std::string label(const Client& client);
/// `label(client)`, unless `viewer` may not inspect it.
[[nodiscard]] std::string label_for(const Ledger& ledger, const Client& viewer,
                                    const Client& client);

}  // namespace tensorheap::daemon
