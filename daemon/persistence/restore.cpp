#include <bit>

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "ledger/reuse.hpp"
#include "persistence/archive.hpp"
#include "policy/secrets.hpp"
#include "proto/convert.hpp"
#include "streams/links.hpp"
#include "streams/routing.hpp"
#include "streams/services.hpp"
#include "transport/page.hpp"

namespace tensorheap::daemon {
namespace {

/// Lends one entity's descriptors, and takes them out of the inheritance once it is restored.
class Claim {
 public:
  Claim(NamedFds& inherited, Id id) : inherited_(inherited), id_(id) {}

  UniqueFd take(char role) {
    const auto found = inherited_.find(fd_name({id_, role}));
    if (found == inherited_.end()) return {};
    taken_.push_back(found);
    return std::move(found->second);
  }
  void confirm() {
    for (const auto& entry : taken_) inherited_.erase(entry);
  }

 private:
  NamedFds& inherited_;
  Id id_;
  std::vector<NamedFds::iterator> taken_;
};

template <typename Predicate>
void keep_ids(IdList& ids, Predicate stays) {
  std::set<Id> seen;
  remove_ids(ids, [&](Id id) { return !stays(id) || !seen.insert(id).second; });
}

Result<> restore_one(Ledger& ledger, state::Client record, Claim& claim) {
  Client client{.record = std::move(record),
                .socket = claim.take(FdKey::socket),
                .pidfd = claim.take(FdKey::pidfd),
                .page_fd = claim.take(FdKey::shared)};
  if (!client.socket) return fail(Code::not_found);
  TH_TRY(map_page(client));
  const auto fences = std::exchange(*client.record.mutable_left_fences(), {});
  Client& added = ledger.add(std::move(client));
  for (const state::Client::LeftFence& left : fences) {
    const auto role = static_cast<char>(left.role());
    if (left.role() < FdKey::first_fence || left.role() > FdKey::last_fence ||
        added.left_fences.contains(role))
      continue;
    if (UniqueFd fence = claim.take(role)) ledger.add_left_fence(added, left, std::move(fence));
  }
  return {};
}

Result<> restore_one(Ledger& ledger, state::Endpoint record, Claim& claim) {
  if (!ledger.clients().contains(record.client()) || record.parties().empty() ||
      !v1::Channel_IsValid(record.channel()) ||
      (record.subscriber().pattern() && record.channel() != v1::FRAMES)) {
    return fail(Code::not_found);
  }
  // The second endpoint of a worker or a caller enters itself as the first one's partner.
  const Endpoint* first = ledger.find_endpoint(record.partner());
  if (first == nullptr || !fit_together(first->record, record)) record.clear_partner();
  Endpoint endpoint{.record = std::move(record)};
  if (!endpoint.record.has_subscriber()) {
    state::Publisher& role = *endpoint.record.mutable_publisher();
    const std::set<Id>& others = ledger.stream_of(endpoint).publishers;
    const bool has_place =
        others.empty() ||
        (role.shared() && ledger.endpoint(*others.begin()).record.publisher().shared());
    if (role.hold() == 0 || role.counter_slot() >= abi::max_publishers || !has_place ||
        role.retain() > abi::max_retain) {
      return fail(Code::not_found);
    }
    // The first release had no epochs.
    if (role.epoch() == 0) role.set_epoch(random_epoch());
  }
  Endpoint& added = ledger.add(std::move(endpoint));
  if (added.record.publisher().retain() > 0) {
    if (UniqueFd socket = claim.take(FdKey::retained))
      ledger.set_retained(added, std::move(socket));
  }
  ledger.mark_due(added);
  return {};
}

Result<> restore_one(Ledger& ledger, state::Buffer record, Claim& claim) {
  std::vector<UniqueFd> fds;
  while (fds.size() < std::min<std::size_t>(record.fd_count(), max_planes + 1)) {
    fds.push_back(claim.take(static_cast<char>(FdKey::first_segment + fds.size())));
  }
  TH_ASSIGN(Memory memory,
            Memory::adopt(std::move(fds), from_proto(record.traits()).kind, record.capacity()));
  const auto lives = [&](Id client) { return ledger.clients().contains(client); };
  keep_ids(*record.mutable_holders(), lives);
  keep_ids(*record.mutable_writers(), lives);
  if (record.has_reuse()) {
    state::Reuse& reuse = *record.mutable_reuse();
    if (!std::ranges::all_of(reuse.viewers(), lives)) reuse.set_spoiled(true);
    keep_ids(*reuse.mutable_viewers(), lives);
    keep_ids(*reuse.mutable_cachers(), lives);
  }
  if (!lives(record.owner())) record.set_owner(0);
  const bool with_owner = contains(record.holders(), record.owner());
  if (!with_owner || record.cache_slot() > abi::cache_slots) record.set_cache_slot(0);
  if ((!with_owner && record.keeping() == state::Buffer::FILLING) ||
      ledger.kept().contains(record.name())) {
    record.set_keeping(state::Buffer::NOT_KEPT);
  }
  const Endpoint* publisher = ledger.find_endpoint(record.pool_of());
  if (publisher == nullptr || !contains(publisher->record.publisher().pool(), record.id())) {
    record.set_pool_of(0);
  } else if (record.share_of() != 0 && !ledger.endpoints().contains(record.share_of())) {
    record.set_share_of(record.pool_of());
  }
  Buffer& buffer = ledger.add(Buffer{.record = std::move(record), .memory = std::move(memory)});
  if (buffer.record.reuse().spoiled()) spoil(ledger, buffer);
  if (Client* owner = ledger.find_client(buffer.record.owner());
      owner != nullptr && buffer.record.has_reuse() && is_idle(buffer)) {
    owner->idle.push_back(buffer.id());
  }
  return {};
}

Result<> restore_one(Ledger& ledger, state::Link record, Claim& claim) {
  Endpoint* subscriber = ledger.find_endpoint(record.subscriber());
  if (subscriber == nullptr || !subscriber->record.has_subscriber() ||
      !std::has_single_bit(record.queue_capacity())) {
    return fail(Code::not_found);
  }
  const Endpoint* publisher = ledger.find_endpoint(record.publisher());
  if (publisher == nullptr || !publisher->record.has_publisher() ||
      !is_named_by(*publisher, *subscriber) || subscriber->sources.contains(publisher->id())) {
    record.set_publisher(0);
  } else {
    record.set_epoch(publisher->record.publisher().epoch());
    record.set_stream(publisher->record.stream());
    // The last daemon may have died before it woke the subscriber.
    if (publisher->record.publisher().finished()) subscriber->must_wake = true;
  }
  if (record.stream().empty()) record.set_stream(subscriber->record.stream());
  if (record.revision() == 0) record.clear_given();
  const std::size_t size = abi::link_size(record.queue_capacity(), record.revision());
  Link link{.record = std::move(record), .memory = claim.take(FdKey::shared)};
  TH_ASSIGN(link.mapping, Mapping::of_control(link.memory.get(), size));
  if (link.record.publisher_unsent()) link.publisher_end = claim.take(FdKey::publisher_end);
  if (link.record.subscriber_unsent() || is_claimable(ledger, link.record)) {
    link.subscriber_end = claim.take(FdKey::subscriber_end);
  }
  link.record.set_publisher_unsent(static_cast<bool>(link.publisher_end));
  if (!link.subscriber_end) link.record.set_subscriber_unsent(false);
  if (link.subscriber_end && !link.record.subscriber_unsent()) {
    ledger.watchlists.unclaimed.insert(link.id());
  }
  ledger.add(std::move(link));
  return {};
}

void drop_dangling_ids(Ledger& ledger, Endpoint& endpoint) {
  if (endpoint.record.has_publisher()) {
    state::Publisher& role = *endpoint.record.mutable_publisher();
    const auto in_pool = [&](Id id) {
      const Buffer* buffer = ledger.find_buffer(id);
      return buffer != nullptr && buffer->record.pool_of() == endpoint.id();
    };
    keep_ids(*role.mutable_pool(), in_pool);
    for (IdList* part : {role.mutable_unsent(), role.mutable_withheld(), role.mutable_lost()}) {
      keep_ids(*part, in_pool);
    }
    for (const Id id : role.pool()) {
      endpoint.fds_per_buffer =
          std::max(endpoint.fds_per_buffer, ledger.buffer(id).record.fd_count());
    }
    if (!role.withheld().empty()) ledger.watchlists.withholding.insert(endpoint.id());
    return;
  }
  state::Subscriber& role = *endpoint.record.mutable_subscriber();
  // Before revision 1, it also named the subscriber's publisher, which its link does too.
  role.DiscardUnknownFields();
  // And it had one refusal at most, since its stream had one publisher.
  if (const std::set<Id>& publishers = ledger.stream_of(endpoint).publishers;
      role.has_refusal() && role.refusals().empty() && !publishers.empty()) {
    state::Subscriber::Refusal& refusal = *role.add_refusals();
    refusal.set_publisher(*publishers.begin());
    *refusal.mutable_error() = role.refusal();
    refusal.set_told(!role.refusal_unsent());
  }
  for (IdList* onward : {role.mutable_forwards_to(), role.mutable_wants_forwards_to()}) {
    keep_ids(*onward, [&](Id id) {
      return ledger.client_of(endpoint).endpoints.contains(id) &&
             ledger.endpoint(id).record.has_publisher();
    });
  }
}

}  // namespace

void restore(Ledger& ledger, SavedState saved, NamedFds& inherited) {
  ledger.totals = saved.totals;
  ledger.totals.set_restarts(saved.totals.restarts() + 1);
  std::set<Id> seen = {0};
  const auto restore_all = [&](auto& records) {
    for (auto& [id, record] : records) {
      Claim claim(inherited, id);
      if (id > saved.totals.last_id() || !seen.insert(id).second) continue;
      if (restore_one(ledger, std::move(record), claim)) claim.confirm();
    }
  };
  restore_all(saved.clients);
  restore_all(saved.endpoints);
  restore_all(saved.buffers);
  restore_all(saved.links);
  for (const auto& entry : ledger.endpoints()) {
    drop_dangling_ids(ledger, ledger.endpoint(entry.first));
  }
  // The store has these already, so whatever goes from here on must be taken out of it.
  const std::set<FdKey> stored = std::exchange(ledger.changes.new_fds, {});
  for (const Id id : seen) {
    if (Buffer* buffer = ledger.find_buffer(id)) reconsider(ledger, *buffer);
  }
  // Restoring has used up the stored export of memory that has no fds of its own.
  for (const FdKey key : stored) {
    const Buffer* buffer = ledger.find_buffer(key.id);
    if (buffer != nullptr && !buffer->memory.capabilities().has_fds) {
      ledger.changes.new_fds.insert(key);
    }
  }
}

}  // namespace tensorheap::daemon
