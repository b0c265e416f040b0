#include "ledger/buffers.hpp"

#include <charconv>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "ledger/requests.hpp"
#include "ledger/reuse.hpp"
#include "os/deadline.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

std::uint32_t cache_word(const Ledger& ledger, const Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  if (record.cache_slot() == 0) return record.reuses() << 1;
  const Client& owner = ledger.client(record.owner());
  const std::uint32_t word = owner.page().cache[record.cache_slot() - 1];
  return declares(owner) ? word & ~abi::opened_by_id : word;
}

std::string id_for(const Buffer& buffer, std::uint32_t word) {
  const std::uint32_t reuses = word >> 1;
  return reuses == 0 ? concat(buffer.id()) : concat(buffer.id(), '.', reuses);
}

void count_allocation(Ledger& ledger, Client& client) {
  state::Client& record = ledger.edit(client);
  record.set_allocations(record.allocations() + 1);
  record.set_growth_last_ns(monotonic_ns());
  if (record.growth_streak() == 0) record.set_growth_first_ns(record.growth_last_ns());
  record.set_growth_streak(record.growth_streak() + 1);
  record.set_peak_bytes(
      std::max(record.peak_bytes(), ledger.accounts().of_client(client.id()).total.bytes));
}

void count_release(Ledger& ledger, Id owner) {
  if (Client* client = ledger.find_client(owner)) {
    state::Client& record = ledger.edit(*client);
    record.set_releases(record.releases() + 1);
    record.set_growth_streak(0);
  }
}

void announce_buffer(Ledger& ledger, v1::Event::Kind kind, const Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  if (v1::Event* event = ledger.announce(kind, record.owner(), record.owner_uid())) {
    event->set_buffer_id(public_id(ledger, buffer));
    event->set_name(record.name());
    event->set_heap(record.heap());
    event->set_size(record.size());
  }
}

void set_shape(state::Buffer& record, const std::string& name, const Fitted& fitted) {
  record.set_name(name);
  record.set_size(fitted.size);
  record.set_used(fitted.size);
  record.set_layout(to_proto(fitted.layout).SerializeAsString());
  record.clear_regions();
}

void reshape(Ledger& ledger, Buffer& buffer, const std::string& name, const Fitted& fitted) {
  set_shape(ledger.edit(buffer), name, fitted);
  buffer.record.set_created_ns(monotonic_ns());
  ledger.recharge(buffer);
}

void free_or_cache(Ledger& ledger, Buffer& buffer) {
  // A buffer counts as released when it falls idle, whatever becomes of it later.
  if (!leave_idle(ledger, buffer)) {
    count_release(ledger, buffer.record.owner());
    announce_buffer(ledger, v1::Event::RELEASED, buffer);
  }
  if (!keep_idle(ledger, buffer)) return ledger.erase(buffer);
  if (Client* creator = ledger.find_client(buffer.record.reuse().creator())) {
    trim_idle(ledger, *creator, cache_room(*creator));
  }
}

Id number_of(const std::string& id) {
  Id number = 0;
  std::from_chars(id.data(), id.data() + id.size(), number);
  return number;
}

}  // namespace

Buffer& create_buffer(Ledger& ledger, Client& owner, NewBuffer made) {
  Buffer fresh{.memory = std::move(made.memory)};
  state::Buffer& record = fresh.record;
  record.set_id(made.id);
  set_shape(record, made.name, made.fitted);
  record.set_heap(made.heap);
  record.set_capacity(fresh.memory.size());
  *record.mutable_traits() = to_proto(made.traits);
  record.set_address_alignment(made.fitted.needs.address_alignment);
  record.set_fd_count(std::max(static_cast<std::uint32_t>(fresh.memory.segments().size()), 1U));
  record.set_created_ns(monotonic_ns());
  record.set_owner(owner.id());
  record.set_owner_uid(owner.uid());
  Buffer& buffer = ledger.add(std::move(fresh));

  state::HeapTotals& totals = ledger.totals_of(made.heap);
  totals.set_allocations(totals.allocations() + 1);
  totals.set_peak(std::max(totals.peak(), ledger.accounts().of_all().on(made.heap).bytes));
  count_allocation(ledger, owner);
  announce_buffer(ledger, v1::Event::ALLOCATED, buffer);
  return buffer;
}

Grant hold(Ledger& ledger, Client& client, Buffer& buffer, bool writable) {
  state::Buffer& record = ledger.edit(buffer);
  const bool reusable = add_viewer(ledger, client, buffer);
  const bool first = client.holds.insert(buffer.id()).second;
  if (first) record.add_holders(client.id());
  if (writable && !contains(record.writers(), client.id())) record.add_writers(client.id());
  if (record.owner() == 0) reconsider(ledger, buffer);
  return {.buffer = &buffer, .writable = writable, .reusable = reusable, .first_hold = first};
}

void end_caching(Ledger& ledger, Buffer& buffer) {
  buffer.record.set_reuses(cache_word(ledger, buffer) >> 1);
  ledger.edit(buffer).set_cache_slot(0);
}

bool take_from_caching(Ledger& ledger, Buffer& buffer, const std::string& id) {
  const state::Buffer& record = buffer.record;
  // A client of the first release would not notice, and its next id would then be unknown here.
  if (record.cache_slot() == 0 || !declares(ledger.client(record.owner()))) return true;
  abi::Word32& word = ledger.client(record.owner()).page().cache[record.cache_slot() - 1];
  std::uint32_t seen = word;
  if ((seen & 1) != 0 || id_for(buffer, seen & ~abi::opened_by_id) != id ||
      !word.compare_exchange_strong(seen, seen | abi::opened_by_id)) {
    return false;
  }
  end_caching(ledger, buffer);
  return true;
}

bool release(Ledger& ledger, Client& client, Id id) {
  if (client.holds.erase(id) == 0) return false;
  Buffer& buffer = ledger.buffer(id);
  state::Buffer& record = ledger.edit(buffer);
  remove_id(*record.mutable_holders(), client.id());
  remove_id(*record.mutable_writers(), client.id());
  if (record.owner() == client.id()) {
    end_caching(ledger, buffer);
    if (record.keeping() == state::Buffer::FILLING) {
      ledger.set_keeping(buffer, state::Buffer::NOT_KEPT);
    }
  }
  reconsider(ledger, buffer);
  return true;
}

void release_all(Ledger& ledger, Client& client) {
  while (!client.holds.empty()) release(ledger, client, *client.holds.begin());
}

void reconsider(Ledger& ledger, Buffer& buffer) {
  state::Buffer& record = ledger.edit(buffer);
  if (is_idle(buffer)) return free_or_cache(ledger, buffer);
  const bool kept = record.keeping() != state::Buffer::NOT_KEPT;
  Id payer = record.owner();
  if (record.pool_of() != 0) {
    payer = record.share_of() == 0 ? 0 : ledger.endpoint(record.share_of()).record.client();
  } else if (!contains(record.holders(), payer)) {
    payer = 0;
    // A kept buffer stays on its maker's account, whoever else opens it.
    for (const Id holder : record.holders()) {
      if (kept && ledger.client(holder).uid() != record.keeper_uid()) continue;
      payer = holder;
      break;
    }
  }
  Client* heir = payer == record.owner() ? nullptr : ledger.find_client(payer);
  if (payer != record.owner()) {
    count_release(ledger, record.owner());
    ledger.changes.memory_freed = true;
  }
  record.set_owner(payer);
  if (heir != nullptr) record.set_owner_uid(heir->uid());
  ledger.recharge(buffer);
  if (heir != nullptr) count_allocation(ledger, *heir);
}

Grant reuse_idle(Ledger& ledger, Client& creator, Buffer& buffer, const std::string& name,
                 const Fitted& fitted) {
  leave_idle(ledger, buffer);
  reshape(ledger, buffer, name, fitted);
  buffer.record.set_reuses(buffer.record.reuses() + 1);
  Grant grant = hold(ledger, creator, buffer, true);
  grant.reused = true;
  count_allocation(ledger, creator);
  announce_buffer(ledger, v1::Event::ALLOCATED, buffer);
  return grant;
}

Buffer* reuse_cached(Ledger& ledger, Client& client, const std::string& id, const std::string& name,
                     const Fitted& fitted, std::uint64_t capacity) {
  Buffer* buffer = ledger.find_buffer(number_of(id));
  if (buffer == nullptr || !client.holds.contains(buffer->id())) return nullptr;
  if (buffer->record.cache_slot() == 0 || buffer->record.holders_size() != 1 ||
      !suits(*buffer, fitted, capacity) ||
      !ledger.charge(client.payer(), {.record_bytes = to_proto(fitted.layout).ByteSizeLong()})) {
    release(ledger, client, buffer->id());
    return nullptr;
  }
  reshape(ledger, *buffer, name, fitted);
  return buffer;
}

Result<> set_used(Ledger& ledger, Client& client, const v1::SetUsedRequest& request) {
  TH_ASSIGN(Buffer * buffer, held_buffer(ledger, client, request.id(), true));
  if (request.used() > buffer->record.size()) {
    return fail(Code::invalid_argument, "the used size, ", request.used(),
                " bytes, is more than the buffer's size, ", buffer->record.size());
  }
  ledger.edit(*buffer).set_used(request.used());
  return {};
}

Result<> set_regions(Ledger& ledger, Client& client, const v1::SetRegionsRequest& request) {
  TH_ASSIGN(Buffer * buffer, held_buffer(ledger, client, request.id(), true));
  v1::Regions checked;
  for (const v1::Region& region : request.regions()) {
    TH_TRY(check_name(region.name(), "a region's name"));
    const auto layout = complete(from_proto(region.layout()));
    if (!layout) {
      return fail(layout.error().code, "region ", quote(region.name()), ": ",
                  layout.error().message);
    }
    if (varies(*layout) || !fields_of(*layout).empty()) {
      return fail(Code::invalid_argument, "region ", quote(region.name()),
                  " cannot be a record, or have sizes that vary");
    }
    if (saturating_add(region.offset(), byte_size(*layout)) > buffer->record.size()) {
      return fail(Code::invalid_argument, "region ", quote(region.name()),
                  " ends beyond the buffer's ", buffer->record.size(), " bytes");
    }
    *(*checked.add_regions() = region).mutable_layout() = to_proto(*layout);
  }
  std::string bytes = checked.SerializeAsString();
  const std::size_t growth = bytes.size() - std::min(bytes.size(), buffer->record.regions().size());
  TH_TRY(ledger.charge({0, buffer->record.owner_uid()}, {.record_bytes = growth}));
  ledger.edit(*buffer).set_regions(std::move(bytes));
  ledger.recharge(*buffer);
  return {};
}

std::string public_id(const Ledger& ledger, const Buffer& buffer) {
  return id_for(buffer, cache_word(ledger, buffer));
}

bool is_cached(const Ledger& ledger, const Buffer& buffer) {
  return (cache_word(ledger, buffer) & 1) != 0 || is_idle(buffer);
}

Buffer* find_buffer(Ledger& ledger, const std::string& id) {
  Buffer* buffer = ledger.find_buffer(number_of(id));
  return buffer != nullptr && public_id(ledger, *buffer) == id ? buffer : nullptr;
}

Result<Buffer*> held_buffer(Ledger& ledger, const Client& client, const std::string& id,
                            bool to_write) {
  Buffer* buffer = find_buffer(ledger, id);
  if (buffer == nullptr || !client.holds.contains(buffer->id())) {
    return fail(Code::not_found, "this client holds no buffer ", quote(id.substr(0, 64)));
  }
  if (to_write && (!contains(buffer->record.writers(), client.id()) || buffer->record.sealed())) {
    return fail(Code::read_only, "this client holds buffer ", id, " only for reading");
  }
  return buffer;
}

Layout layout_of(const Buffer& buffer) {
  v1::Layout layout;
  std::ignore = layout.ParseFromString(buffer.record.layout());
  return from_proto(layout);
}

v1::Buffer describe(const Ledger& ledger, const Buffer& buffer) {
  const state::Buffer& record = buffer.record;
  v1::Buffer out;
  out.set_id(public_id(ledger, buffer));
  out.set_name(record.name());
  out.set_heap(record.heap());
  out.set_size(record.size());
  out.set_capacity(record.capacity());
  out.set_used(record.used());
  std::ignore = out.mutable_layout()->ParseFromString(record.layout());
  *out.mutable_traits() = record.traits();
  out.set_address_alignment(record.address_alignment());
  out.set_fd_count(record.fd_count());
  return out;
}

std::optional<std::string> unmet_by(const Buffer& buffer, const Needs& needs) {
  const state::Buffer& record = buffer.record;
  return unmet_by_buffer(needs, {record.heap(), from_proto(record.traits()),
                                 record.address_alignment(), layout_of(buffer), record.capacity()});
}

}  // namespace tensorheap::daemon
