#include "ledger/reuse.hpp"

#include <ranges>

#include "ledger/buffers.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_idle_buffers = 64;

void add_once(IdList& ids, Id id) {
  if (!contains(ids, id)) ids.Add(id);
}

/// Nobody can see the memory, though some may have it mapped.
bool is_clean(const state::Reuse& reuse) { return !reuse.spoiled() && reuse.viewers().empty(); }

/// The buffer will not be reused, so a mapping of it is of no use to anyone.
void forget_creator(Ledger& ledger, Buffer& buffer) {
  if (buffer.record.reuse().creator() == 0) return;
  state::Reuse& reuse = *ledger.edit(buffer).mutable_reuse();
  reuse.set_creator(0);
  for (const IdList* clients : {&reuse.viewers(), &reuse.cachers()}) {
    for (const Id id : *clients) ++ledger.client(id).page().unmap;
  }
}

/// Null if the idle buffer cannot return to its creator.
Client* creator_with_room(Ledger& ledger, Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  Client* creator = ledger.find_client(record.reuse().creator());
  const bool returns = creator != nullptr && !record.reuse().unopened_token() &&
                       record.reuses() < abi::max_reuses &&
                       record.capacity() <= cache_room(*creator) &&
                       (record.owner() == creator->id() || ledger.could_inherit(buffer, *creator));
  return returns ? creator : nullptr;
}

}  // namespace

bool is_idle(const Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  return record.holders().empty() && record.pool_of() == 0 &&
         record.keeping() == state::Buffer::NOT_KEPT && record.sharing().keeps().empty();
}

void allow_reuse(const Client& creator, Buffer& buffer, const Needs& needs) {
  // Contiguous memory is too scarce to sit idle, and a reserve is a cache already.
  if (!declares(creator) || buffer.record.traits().contiguous() || buffer.record.reserved() ||
      buffer.memory.capabilities().fixed_usage) {
    return;
  }
  buffer.record.mutable_reuse()->set_creator(creator.id());
  buffer.record.mutable_reuse()->set_small_pages(needs.small_pages);
}

bool add_viewer(Ledger& ledger, Client& client, Buffer& buffer) {
  if (!buffer.record.has_reuse()) return false;
  // Until it is spoiled, every owner has been of its creator's user.
  if (!declares(client) || client.uid() != buffer.record.owner_uid()) spoil(ledger, buffer);
  state::Reuse& reuse = *ledger.edit(buffer).mutable_reuse();
  if (reuse.spoiled()) return false;
  add_once(*reuse.mutable_viewers(), client.id());
  client.seen.insert(buffer.id());
  return true;
}

void spoil(Ledger& ledger, Buffer& buffer) {
  if (!buffer.record.has_reuse()) return;
  ledger.edit(buffer).mutable_reuse()->set_spoiled(true);
  forget_creator(ledger, buffer);
}

bool declare(Ledger& ledger, Client& client, Id id, abi::Notice what) {
  if (!client.seen.contains(id)) {
    // The buffer went while the notice was on its way.
    if (what == abi::Notice::clean_mapped) ++client.page().unmap;
    return false;
  }
  Buffer& buffer = ledger.buffer(id);
  state::Reuse& reuse = *ledger.edit(buffer).mutable_reuse();
  remove_id(*reuse.mutable_cachers(), client.id());
  if (what != abi::Notice::unmapped) remove_id(*reuse.mutable_viewers(), client.id());
  if (what == abi::Notice::clean_mapped) {
    reuse.add_cachers(client.id());
    if (reuse.creator() == 0) ++client.page().unmap;
  } else if (!contains(reuse.viewers(), client.id())) {
    client.seen.erase(id);
  }
  if (what == abi::Notice::spoiled) spoil(ledger, buffer);
  if (what == abi::Notice::unwanted) forget_creator(ledger, buffer);
  reconsider(ledger, buffer);
  return true;
}

void end_viewing(Ledger& ledger, Client& client) {
  while (!client.seen.empty()) {
    const Id id = *client.seen.begin();
    // A child that it forked may have the view.
    const bool viewed = contains(ledger.buffer(id).record.reuse().viewers(), client.id());
    declare(ledger, client, id, viewed ? abi::Notice::spoiled : abi::Notice::unmapped);
  }
}

bool keep_idle(Ledger& ledger, Buffer& buffer) {
  if (!buffer.record.has_reuse()) return false;
  state::Buffer& record = ledger.edit(buffer);
  record.clear_sharing();
  const state::Reuse& reuse = record.reuse();
  Client* payer = creator_with_room(ledger, buffer);
  if (payer == nullptr) {
    forget_creator(ledger, buffer);
    if (reuse.cachers().empty()) return false;
    if (is_clean(reuse)) {
      ledger.changes.to_empty.push_back(std::move(buffer.memory));
      return false;
    }
    payer = &ledger.client(reuse.cachers(0));
  }
  // Others may be waiting for memory that can be given up now.
  ledger.changes.memory_freed = true;
  record.set_owner(payer->id());
  record.set_owner_uid(payer->uid());
  ledger.recharge(buffer);
  payer->idle.push_back(buffer.id());
  return true;
}

bool leave_idle(Ledger& ledger, const Buffer& buffer) {
  Client* owner = buffer.record.has_reuse() ? ledger.find_client(buffer.record.owner()) : nullptr;
  if (owner == nullptr || std::erase(owner->idle, buffer.id()) == 0) return false;
  abi::Word64& bytes = owner->page().idle_bytes;
  bytes = bytes - std::min(bytes.load(), buffer.record.capacity());
  return true;
}

std::uint64_t cache_room(const Client& client) {
  return std::max<std::uint64_t>(client.page().cache_room, 1) - 1;
}

bool trim_idle(Ledger& ledger, Client& client, std::uint64_t bytes) {
  std::vector<Id> evicted;
  std::uint64_t kept_bytes = 0;
  std::size_t kept = 0;
  for (const Id id : std::views::reverse(client.idle)) {
    const state::Buffer& record = ledger.buffer(id).record;
    if (record.reuse().creator() == 0) continue;
    if (kept < max_idle_buffers && record.capacity() <= bytes - kept_bytes) {
      kept_bytes += record.capacity();
      ++kept;
    } else {
      evicted.push_back(id);
    }
  }
  for (const Id id : evicted) {
    forget_creator(ledger, ledger.buffer(id));
    reconsider(ledger, ledger.buffer(id));
  }
  client.page().idle_bytes = kept_bytes;
  return !evicted.empty();
}

bool give_up_idle(Ledger& ledger, uid_t needy, Code shortage) {
  const bool everyone = shortage == Code::exhausted || shortage == Code::out_of_fds;
  if (!everyone && shortage != Code::quota_exceeded) return false;
  std::vector<FdKey> earlier = std::exchange(ledger.changes.dropped_fds, {});
  bool evicted = false;
  for (const auto& [id, client] : ledger.clients()) {
    if (client.idle.empty() || (!everyone && client.uid() != needy)) continue;
    evicted |= trim_idle(ledger, ledger.client(id), 0);
  }
  std::ranges::move(std::exchange(ledger.changes.dropped_fds, std::move(earlier)),
                    std::back_inserter(ledger.changes.evicted_fds));
  return evicted;
}

bool suits(const Buffer& buffer, const Fitted& fitted, std::uint64_t capacity) {
  const state::Buffer& record = buffer.record;
  return record.capacity() >= capacity &&
         record.address_alignment() >= fitted.needs.address_alignment &&
         !buffer.memory.capabilities().fixed_usage &&
         !unmet_by_heap(fitted.needs, record.heap(), from_proto(record.traits()));
}

Buffer* find_reusable(Ledger& ledger, const Client& client, const std::string& heap,
                      const Fitted& fitted, std::uint64_t capacity) {
  for (auto id = client.idle.rbegin(); id != client.idle.rend(); ++id) {
    Buffer& buffer = ledger.buffer(*id);
    const state::Buffer& record = buffer.record;
    if (record.reuse().creator() == client.id() && is_clean(record.reuse()) &&
        record.reuse().small_pages() == fitted.needs.small_pages && record.heap() == heap &&
        suits(buffer, fitted, capacity) && record.capacity() - capacity <= capacity / 8) {
      return &buffer;
    }
  }
  return nullptr;
}

}  // namespace tensorheap::daemon
