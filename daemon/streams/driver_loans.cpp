#include "streams/driver_loans.hpp"

#include <filesystem>

#include "error/fail.hpp"
#include "fence/fence.hpp"
#include "link/retained.hpp"
#include "streams/links.hpp"
#include "streams/topology.hpp"

namespace tensorheap::daemon {
namespace {

/// Inodes by buffer id.
using GivenBuffers = std::map<Id, std::uint64_t>;

/// Reads a link's shared memory, which is of revision 1 if its record lists any given buffer.
class LoanReader {
 public:
  explicit LoanReader(const Link& link) : link_(link), capacity_(link.record.queue_capacity()) {}

  /// Calls `visit(position, buffer)` for each queued frame that is a given buffer.
  template <typename Visit>
  void for_each_queued(Visit visit) const {
    const auto* entries = reinterpret_cast<abi::Entry*>(link_.mapping.data() + sizeof(abi::Link));
    const std::uint64_t head = link_.shared().head;
    // The subscriber has named these buffers, but only the publisher writes entries, and it may not
    // have met the link in time. So any buffer that is named may be one of them.
    const std::uint32_t retained = retained_from_daemon(link_.shared());
    if (head < retained &&
        (entries[head % capacity_].ticket == 0 ||
         static_cast<std::uint16_t>(entries[head % capacity_].packed) == abi::max_slots - 1)) {
      for (std::uint32_t slot = 0; slot < slots(); ++slot) {
        if (const auto* given = in_slot(slot)) visit(retained - 1, *given);
      }
    }
    for (std::uint64_t position = head; position - head < capacity_; ++position) {
      const abi::Entry& entry = entries[position % capacity_];
      // A larger ticket is of a frame that has been sent since `head` was read.
      if (entry.ticket <= position) break;
      if (const auto* given = in_slot(static_cast<std::uint16_t>(entry.packed))) {
        visit(position, *given);
      }
    }
  }

  [[nodiscard]] GivenBuffers shown() const {
    GivenBuffers found;
    if (link_.record.given().empty()) return found;
    const auto add = [&](const state::Link::Given& given) { found[given.id()] = given.inode(); };
    // The queue first: the subscriber counts a loan before it takes the frame from there.
    for_each_queued([&](std::uint64_t /*position*/, const auto& given) { add(given); });
    for (std::uint32_t slot = 0; slot < slots(); ++slot) {
      if (table().loans[slot] == 0) continue;
      if (const auto* given = in_slot(slot)) add(*given);
    }
    return found;
  }

  [[nodiscard]] const state::Link::Given* in_slot(std::uint32_t slot) const {
    if (slot >= abi::max_slots) return nullptr;
    const Id id = table().buffer_ids[slot];
    const auto& given = link_.record.given();
    const auto found = std::partition_point(given.begin(), given.end(),
                                            [&](const auto& one) { return one.id() < id; });
    return found != given.end() && found->id() == id ? &*found : nullptr;
  }

 private:
  [[nodiscard]] const abi::DriverLoans& table() const {
    return *reinterpret_cast<abi::DriverLoans*>(link_.mapping.data() + abi::link_size(capacity_));
  }

  [[nodiscard]] std::uint32_t slots() const {
    return std::min(table().slots.load(), abi::max_slots);
  }

  const Link& link_;
  std::uint32_t capacity_;
};

/// A restarted camera gives the same fds under new ids, so an inode is as good as an id.
class BufferSet {
 public:
  void add(Id id, std::uint64_t inode) {
    ids_.insert(id);
    if (inode != 0) inodes_.insert(inode);
  }
  [[nodiscard]] bool has(Id id, std::uint64_t inode) const {
    return ids_.contains(id) || inodes_.contains(inode);
  }

 private:
  std::set<Id> ids_;
  std::set<std::uint64_t> inodes_;
};

/// A stage forwards from the moment that it sends its note, before any pool has grown for that.
Proposal with_wanted_forwards(const Ledger& ledger) {
  Proposal proposal{.follows_calls = true};
  for (const Id id : ledger.watchlists.wanting) {
    const auto publisher = ledger.endpoints().find(id);
    if (publisher == ledger.endpoints().end()) continue;
    for (const Id stage : ledger.client_of(publisher->second).endpoints) {
      if (contains(ledger.endpoint(stage).record.subscriber().wants_forwards_to(), id)) {
        proposal.forwards.insert({id, stage});
      }
    }
  }
  return proposal;
}

/// Those of the given pools upstream, and those that stages upstream have from earlier publishers.
GivenBuffers could_be_sent_by(const Topology& topology, const Endpoint& publisher) {
  const Ledger& ledger = topology.ledger();
  GivenBuffers found;
  for (const Endpoint* source : topology.with_upstream({&publisher})) {
    if (const state::Publisher& role = source->record.publisher(); role.fixed()) {
      for (const Id id : role.pool()) found[id] = ledger.buffer(id).memory.inode();
    }
    for (const Endpoint* stage : topology.endpoints_of(ledger.client_of(*source))) {
      if (std::ranges::count(topology.forwards_of(*stage), source) == 0) continue;
      for (const Id id : stage->links) found.merge(LoanReader(ledger.link(id)).shown());
    }
  }
  return found;
}

void set_given(Ledger& ledger, Link& link, const GivenBuffers& buffers) {
  if (std::ranges::equal(link.record.given(), buffers, {}, &state::Link::Given::id,
                         &GivenBuffers::value_type::first)) {
    return;
  }
  ledger.edit(link).clear_given();
  for (const auto& [id, inode] : buffers) {
    state::Link::Given& given = *link.record.add_given();
    given.set_id(id);
    given.set_inode(inode);
  }
}

/// Drops queued frames, as a publisher would, up to the last that is one of `wanted`.
void drop_queued(const Link& link, const BufferSet& wanted) {
  std::uint64_t head = link.shared().head;
  std::uint64_t end = head;
  LoanReader(link).for_each_queued([&](std::uint64_t position, const auto& given) {
    if (wanted.has(given.id(), given.inode())) end = std::max(end, position + 1);
  });
  // If the subscriber is quicker, it is reading, and the next look will do.
  if (end != head) link.shared().head.compare_exchange_strong(head, end);
}

/// Polling a file, which may be of a client's own file system, could hang the daemon.
bool is_safe_to_poll(const UniqueFd& fd) {
  std::error_code ignored;
  const std::string name =
      std::filesystem::read_symlink(concat("/proc/self/fd/", fd.get()), ignored);
  return name == "anon_inode:sync_file" || name == "anon_inode:[eventfd]" ||
         name.starts_with("pipe:[");
}

bool is_pending(const Client& client, const state::Client::LeftFence& left) {
  const UniqueFd& fence = client.left_fences.at(static_cast<char>(left.role())).first;
  return !Fence::check(fence.get()).value_or(true);
}

void add_fenced(Ledger& ledger, BufferSet& in_use) {
  for (const Id id : ledger.watchlists.fenced) {
    const Client* client = ledger.find_client(id);
    if (client == nullptr) continue;
    for (const state::Client::LeftFence& left : client->record.left_fences()) {
      if (is_pending(*client, left)) in_use.add(left.buffer(), left.inode());
    }
  }
}

void release_withheld_from(Ledger& ledger, Endpoint& publisher) {
  GivenBuffers withheld;
  BufferSet wanted;
  for (const Id id : publisher.record.publisher().withheld()) {
    wanted.add(id, withheld[id] = ledger.buffer(id).memory.inode());
  }
  BufferSet in_use;
  std::vector<Id> ended;
  for (const auto& [id, link] : ledger.links()) {
    // The publisher knows what its own links have, but for retained frames that it met too late.
    const bool known =
        link.record.publisher() == publisher.id() && retained_from_daemon(link.shared()) == 0;
    if (link.record.given().empty() || known) continue;
    if (link.ended()) ended.push_back(id);
    if (link.ended() && may_skip_frames(ledger.endpoint(link.record.subscriber()))) {
      drop_queued(link, wanted);
    }
    for (const auto& [buffer, inode] : LoanReader(link).shown()) in_use.add(buffer, inode);
  }
  add_fenced(ledger, in_use);
  for (const Id id : ended) erase_if_done(ledger, ledger.link(id));
  state::Publisher& role = *publisher.record.mutable_publisher();
  remove_ids(*role.mutable_withheld(), [&](Id id) {
    if (in_use.has(id, withheld.at(id))) return false;
    ledger.edit(publisher).mutable_publisher()->add_unsent(id);
    ledger.mark_due(publisher);
    return true;
  });
}

}  // namespace

void trace_given_buffers(Ledger& ledger, const Endpoint& publisher) {
  const Proposal wanted = with_wanted_forwards(ledger);
  const Topology topology(ledger, wanted);
  for (const Endpoint* sender : topology.with_downstream({&publisher})) {
    const GivenBuffers sendable = could_be_sent_by(topology, *sender);
    for (const Id id : sender->links) {
      Link& link = ledger.link(id);
      if (link.record.revision() == 0) continue;
      GivenBuffers all = LoanReader(link).shown();
      all.insert(sendable.begin(), sendable.end());
      set_given(ledger, link, all);
    }
  }
}

bool has_given_buffers(const Link& link) { return !LoanReader(link).shown().empty(); }

bool keep_left_fence(Ledger& ledger, Client& client, Id link_id, std::uint32_t slot,
                     UniqueFd fence) {
  const Link* link = ledger.find_link(link_id);
  if (link == nullptr || link->record.given().empty() ||
      !client.endpoints.contains(link->record.subscriber())) {
    return false;
  }
  const state::Link::Given* given = LoanReader(*link).in_slot(slot);
  char role = FdKey::first_fence;
  while (client.left_fences.contains(role)) ++role;
  if (given == nullptr || role > FdKey::last_fence || !is_safe_to_poll(fence)) return false;
  state::Client::LeftFence left;
  left.set_role(role);
  left.set_buffer(given->id());
  left.set_inode(given->inode());
  if (!ledger.charge(client.payer(), {.fds = 1})) return false;
  ledger.add_left_fence(client, left, std::move(fence));
  return true;
}

void send_when_free(Ledger& ledger, Endpoint& publisher, const IdList& buffers) {
  state::Publisher& role = *ledger.edit(publisher).mutable_publisher();
  ledger.mark_due(publisher);
  // Before revision 1, a publisher takes the order in which they come for their indexes.
  if (role.revision() == 0) return role.mutable_unsent()->MergeFrom(buffers);
  role.mutable_withheld()->MergeFrom(buffers);
  release_withheld_from(ledger, publisher);
  if (!role.withheld().empty()) ledger.watchlists.withholding.insert(publisher.id());
}

void release_withheld(Ledger& ledger) {
  std::erase_if(ledger.watchlists.fenced, [&](Id id) {
    Client* client = ledger.find_client(id);
    if (client == nullptr) return true;
    const auto fences = client->record.left_fences();
    for (const state::Client::LeftFence& left : fences) {
      if (!is_pending(*client, left))
        ledger.erase_left_fence(*client, static_cast<char>(left.role()));
    }
    return client->left_fences.empty();
  });
  std::erase_if(ledger.watchlists.withholding, [&](Id id) {
    Endpoint* publisher = ledger.find_endpoint(id);
    if (publisher != nullptr) release_withheld_from(ledger, *publisher);
    return publisher == nullptr || publisher->record.publisher().withheld().empty();
  });
}

}  // namespace tensorheap::daemon
