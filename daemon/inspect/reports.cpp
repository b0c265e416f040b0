#include "inspect/reports.hpp"

#include "error/fail.hpp"
#include "inspect/endpoints.hpp"
#include "inspect/paging.hpp"
#include "ledger/buffers.hpp"
#include "ledger/requests.hpp"
#include "memory/huge_pages.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"

namespace tensorheap::daemon {
namespace {

/// A pool's buffers are held by its publisher and by everyone linked to it.
std::vector<Id> holders_of(Ledger& ledger, const Buffer& buffer) {
  std::vector<Id> holders(buffer.record.holders().begin(), buffer.record.holders().end());
  const auto add = [&](Id endpoint) {
    const Id client = ledger.endpoint(endpoint).record.client();
    if (std::ranges::count(holders, client) == 0) holders.push_back(client);
  };
  if (const Endpoint* publisher = ledger.find_endpoint(buffer.record.pool_of())) {
    add(publisher->id());
    for (const Id link : publisher->links) add(ledger.link(link).record.subscriber());
  }
  return holders;
}

std::optional<v1::BufferEntry> buffer_entry(const Viewer& viewer, const Buffer& buffer) {
  Ledger& ledger = viewer.ledger;
  const state::Buffer& record = buffer.record;
  const std::vector<Id> holders = holders_of(ledger, buffer);
  const auto seen = [&](Id client) { return viewer.sees(ledger.client(client).uid()); };
  if (!viewer.sees(record.owner_uid()) && std::ranges::none_of(holders, seen)) return std::nullopt;
  v1::BufferEntry entry;
  *entry.mutable_buffer() = describe(ledger, buffer);
  *entry.mutable_owner() = viewer.process(record.owner(), record.owner_uid());
  for (const Id id : holders) *entry.add_holders() = viewer.process(id, ledger.client(id).uid());
  for (const Id id : record.reuse().cachers()) {
    if (contains(record.holders(), id)) continue;
    *entry.add_mapped_by() = viewer.process(id, ledger.client(id).uid());
  }
  entry.set_age_ns(age_ns(record.created_ns()));
  entry.set_inode(buffer.memory.inode());
  if (const Endpoint* publisher = ledger.find_endpoint(record.pool_of())) {
    *(publisher->in_service() ? entry.mutable_service() : entry.mutable_stream()) =
        publisher->record.stream();
  }
  entry.set_cached(is_cached(ledger, buffer));
  entry.set_kept(record.keeping() != state::Buffer::NOT_KEPT);
  entry.set_sealed(record.sealed());
  entry.set_shared(record.has_sharing());
  entry.set_tokens(record.sharing().keeps_size());
  return entry;
}

std::optional<v1::ClientEntry> client_entry(const Viewer& viewer, const Client& client) {
  if (!viewer.sees(client.uid())) return std::nullopt;
  Ledger& ledger = viewer.ledger;
  const state::Client& record = client.record;
  const Usage& usage = ledger.accounts().of_client(client.id()).total;
  v1::ClientEntry entry;
  *entry.mutable_process() = viewer.process(client.id(), client.uid());
  entry.set_age_ns(age_ns(record.created_ns()));
  entry.set_bytes(usage.bytes);
  entry.set_buffers(usage.buffers);
  entry.set_peak_bytes(record.peak_bytes());
  for (const Id id : client.holds) {
    const Buffer& buffer = ledger.buffer(id);
    if (buffer.record.owner() != client.id() || !is_cached(ledger, buffer)) continue;
    entry.set_cached_bytes(entry.cached_bytes() + buffer.record.capacity());
  }
  for (const Id id : client.idle) {
    entry.set_cached_bytes(entry.cached_bytes() + ledger.buffer(id).record.capacity());
  }
  for (const Id id : client.endpoints) {
    const state::Endpoint& endpoint = ledger.endpoint(id).record;
    if (endpoint.channel() == v1::FRAMES) {
      endpoint.has_publisher() ? entry.set_publishers(entry.publishers() + 1)
                               : entry.set_subscribers(entry.subscribers() + 1);
    } else if (endpoint.channel() == v1::REQUESTS) {
      endpoint.has_publisher() ? entry.set_callers(entry.callers() + 1)
                               : entry.set_workers(entry.workers() + 1);
    }
  }
  entry.set_allocations(record.allocations());
  entry.set_releases(record.releases());
  entry.set_growth_streak(record.growth_streak());
  if (record.growth_streak() > 0) {
    entry.set_growth_span_ns(record.growth_last_ns() - record.growth_first_ns());
  }
  entry.set_refusals(record.refusals());
  return entry;
}

}  // namespace

bool Viewer::sees(uid_t uid) const { return may_inspect(ledger.config, who, uid); }

v1::Process Viewer::process(Id client, uid_t uid) const {
  return ledger.process(sees(uid) ? client : 0, uid);
}

v1::HeapList list_heaps(const Viewer& viewer) {
  Ledger& ledger = viewer.ledger;
  v1::HeapList list;
  for (const auto& heap : ledger.heaps) {
    const heaps::HeapInfo& info = heap->info();
    const Usage usage = ledger.accounts().of_all().on(info.name);
    const state::HeapTotals& totals = ledger.totals_of(info.name);
    v1::HeapEntry& entry = *list.add_heaps();
    entry.set_name(info.name);
    *entry.mutable_traits() = to_proto(info.traits);
    entry.set_unusable(info.unusable);
    entry.set_limit(ledger.limit_of(*heap));
    entry.set_used(usage.bytes);
    entry.set_peak(std::max(totals.peak(), usage.bytes));
    entry.set_buffers(usage.buffers);
    entry.set_allocations(totals.allocations());
    entry.set_failures(totals.failures());
    entry.set_max_buffer(info.max_buffer);
    entry.set_reserved(heap->reserve_use().idle_bytes);
    entry.set_permitted(may_use_heap(ledger.config, viewer.who, info.name));
  }
  return list;
}

v1::BufferList list_buffers(const Viewer& viewer, const v1::ListRequest& request) {
  v1::BufferList list;
  list.set_next_page_token(fill_page(viewer.ledger.buffers(), request, *list.mutable_buffers(),
                                     [&](const Buffer& one) { return buffer_entry(viewer, one); }));
  return list;
}

Result<v1::BufferDetail> get_buffer(const Viewer& viewer, const v1::GetBufferRequest& request) {
  Ledger& ledger = viewer.ledger;
  const auto kept = ledger.kept().find(request.id());
  const Buffer* buffer = kept != ledger.kept().end() ? &ledger.buffer(kept->second)
                                                     : find_buffer(ledger, request.id());
  auto entry = buffer != nullptr ? buffer_entry(viewer, *buffer) : std::nullopt;
  if (!entry) {
    return fail(Code::not_found, "there is no buffer ",
                quote(request.id().substr(0, max_name_bytes)),
                " that you may see. See `tensorheap ls`");
  }
  v1::BufferDetail detail;
  *detail.mutable_entry() = std::move(*entry);
  const bool clients_commit = buffer->memory.capabilities().lazy_pages;
  detail.mutable_entry()->mutable_buffer()->set_huge_bytes(
      clients_commit ? measure_huge_bytes(buffer->memory) : buffer->record.huge_bytes());
  v1::Regions regions;
  std::ignore = regions.ParseFromString(buffer->record.regions());
  detail.mutable_regions()->Swap(regions.mutable_regions());
  return detail;
}

v1::ClientList list_clients(const Viewer& viewer, const v1::ListRequest& request) {
  v1::ClientList list;
  list.set_next_page_token(fill_page(viewer.ledger.clients(), request, *list.mutable_clients(),
                                     [&](const Client& one) { return client_entry(viewer, one); }));
  return list;
}

}  // namespace tensorheap::daemon
