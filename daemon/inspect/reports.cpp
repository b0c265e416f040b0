#include "inspect/reports.hpp"

#include "error/fail.hpp"
#include "ledger/buffers.hpp"
#include "ledger/requests.hpp"
#include "os/deadline.hpp"
#include "policy/access.hpp"
#include "proto/convert.hpp"
#include "streams/topology.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::size_t max_page_bytes = 1 << 20;

/// Lists the entries of `table` that `describe_one` gives, from the request's page on. It returns
/// the token of the next page.
template <typename Table, typename Entry, typename Describe>
std::uint64_t fill_page(const Table& table, const v1::ListRequest& request,
                        google::protobuf::RepeatedPtrField<Entry>& page, Describe describe_one) {
  std::size_t bytes = 0;
  for (auto at = table.lower_bound(request.page_token()); at != table.end(); ++at) {
    std::optional<Entry> entry = describe_one(at->second);
    if (!entry) continue;
    bytes += entry->ByteSizeLong() + 8;
    if (!page.empty() &&
        (bytes > max_page_bytes || std::cmp_equal(page.size(), request.page_size()))) {
      return at->first;
    }
    page.Add(std::move(*entry));
  }
  return 0;
}

std::uint64_t age_ns(std::int64_t since_ns) {
  return std::max<std::int64_t>(monotonic_ns() - since_ns, 0);
}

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
  entry.set_age_ns(age_ns(record.created_ns()));
  entry.set_inode(buffer.memory.inode());
  if (const Endpoint* publisher = ledger.find_endpoint(record.pool_of())) {
    entry.set_stream(publisher->record.stream());
  }
  entry.set_cached(is_cached(ledger, buffer));
  entry.set_kept(record.keeping() != state::Buffer::NOT_KEPT);
  entry.set_sealed(record.sealed());
  entry.set_shared(record.has_sharing());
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
  for (const Id id : client.endpoints) {
    if (ledger.endpoint(id).record.has_publisher()) entry.set_publishers(entry.publishers() + 1);
  }
  entry.set_subscribers(usage.streams - entry.publishers());
  entry.set_allocations(record.allocations());
  entry.set_releases(record.releases());
  entry.set_growth_streak(record.growth_streak());
  if (record.growth_streak() > 0) {
    entry.set_growth_span_ns(record.growth_last_ns() - record.growth_first_ns());
  }
  entry.set_refusals(record.refusals());
  return entry;
}

void read_link(const Link& link, v1::SubscriberEntry& entry) {
  const abi::Link& shared = link.shared();
  // These move while they are read. In this order, that makes neither count too high.
  const std::uint64_t sent = shared.sent;
  const std::uint64_t head = shared.head;
  const std::uint64_t received = shared.received;
  // Modulo 2^64: `skipped` goes below zero to make up for frames that were queued twice.
  const auto dropped = static_cast<std::int64_t>(head - received + shared.skipped);
  entry.set_linked(true);
  // A lossless link is deeper than was asked if its publisher can acquire more than that at once.
  entry.set_depth(link.record.depth());
  entry.set_received(received);
  entry.set_dropped(std::max<std::int64_t>(dropped, 0));
  entry.set_lag(std::min<std::uint64_t>(std::max(sent, head) - head, entry.depth()));
  for (const abi::Held& held : shared.held) {
    const auto since_ns = static_cast<std::int64_t>(held.since_ns.load());
    if (since_ns <= 0) continue;
    entry.set_held(entry.held() + 1);
    if (age_ns(since_ns) < entry.oldest_held_ns()) continue;
    entry.set_oldest_held_ns(age_ns(since_ns));
    entry.set_oldest_held_sequence(held.sequence);
  }
}

v1::SubscriberEntry subscriber_entry(const Viewer& viewer, const Endpoint& subscriber) {
  const Client& client = viewer.ledger.client_of(subscriber);
  const state::Subscriber& role = subscriber.record.subscriber();
  v1::SubscriberEntry entry;
  *entry.mutable_process() = viewer.process(client.id(), client.uid());
  entry.set_policy(role.policy());
  entry.set_depth(role.depth());
  entry.set_hold(role.hold());
  if (viewer.sees(client.uid())) entry.set_refusal(role.refusal().message());
  for (const Id id : subscriber.links) {
    const Link& link = viewer.ledger.link(id);
    if (!link.ended()) read_link(link, entry);
  }
  return entry;
}

/// A publisher makes a mark with its first frame that comes a second or more after the last mark.
double frame_rate(const abi::PublisherCounters& counters) {
  constexpr std::uint64_t second_ns = 1'000'000'000;
  const auto age_of = [](const abi::Mark& mark) {
    return age_ns(static_cast<std::int64_t>(mark.time_ns.load() & INT64_MAX));
  };
  const abi::Mark& from = counters.older.time_ns == 0 ? counters.newer : counters.older;
  const std::uint64_t before = from.sent;
  const std::uint64_t frames = std::max(counters.sent.load(), before) - before;
  const std::uint64_t since_mark_ns = age_of(counters.newer);
  const std::uint64_t period_ns = age_of(from) + 1;
  // The next mark is overdue once it is later than the last one was, by half a second.
  const std::uint64_t usual_ns =
      std::max(second_ns, period_ns - std::min(period_ns, since_mark_ns));
  if (since_mark_ns > usual_ns + second_ns / 2) return 0;
  return static_cast<double>(frames) * second_ns / static_cast<double>(period_ns);
}

void describe_pool(const Viewer& viewer, const Endpoint& publisher, v1::StreamEntry& entry) {
  Ledger& ledger = viewer.ledger;
  const Client& client = ledger.client_of(publisher);
  const state::Publisher& role = publisher.record.publisher();
  *entry.mutable_publisher() = viewer.process(client.id(), client.uid());
  *entry.mutable_layout() = role.pool().empty()
                                ? publisher.record.layout()
                                : describe(ledger, ledger.buffer(role.pool(0))).layout();
  entry.set_generation(role.generation());
  entry.set_pool_buffers(role.pool_size());
  std::set<std::string> heaps;
  for (const Id id : role.pool()) {
    const state::Buffer& record = ledger.buffer(id).record;
    entry.set_pool_bytes(entry.pool_bytes() + record.capacity());
    heaps.insert(record.heap());
  }
  entry.mutable_heaps()->Add(heaps.begin(), heaps.end());
  const abi::PublisherCounters& counters = client.page().publishers.at(role.counter_slot());
  entry.set_sent(counters.sent);
  entry.set_rate(frame_rate(counters));
}

std::optional<v1::StreamEntry> stream_entry(const Viewer& viewer, const std::string& name) {
  Ledger& ledger = viewer.ledger;
  const Stream& stream = ledger.stream(name);
  const Endpoint* publisher =
      stream.publishers.empty() ? nullptr : &ledger.endpoint(*stream.publishers.begin());
  const bool sees_publisher =
      publisher != nullptr && viewer.sees(ledger.client_of(*publisher).uid());
  v1::StreamEntry entry;
  entry.set_name(name);
  bool takes_part = sees_publisher;
  for (const Id id : stream.subscribers) {
    const Endpoint& subscriber = ledger.endpoint(id);
    const bool linked =
        publisher != nullptr && link_between(ledger, {publisher->id(), id}) != nullptr;
    if (!viewer.sees(ledger.client_of(subscriber).uid()) && !(sees_publisher && linked)) continue;
    *entry.add_subscribers() = subscriber_entry(viewer, subscriber);
    takes_part = takes_part || linked;
  }
  if (!takes_part && entry.subscribers().empty()) return std::nullopt;
  if (takes_part) describe_pool(viewer, *publisher, entry);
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
  v1::Regions regions;
  regions.ParseFromString(buffer->record.regions());
  detail.mutable_regions()->Swap(regions.mutable_regions());
  return detail;
}

v1::ClientList list_clients(const Viewer& viewer, const v1::ListRequest& request) {
  v1::ClientList list;
  list.set_next_page_token(fill_page(viewer.ledger.clients(), request, *list.mutable_clients(),
                                     [&](const Client& one) { return client_entry(viewer, one); }));
  return list;
}

v1::StreamList list_streams(const Viewer& viewer, const v1::ListRequest& request) {
  // A stream has no id of its own, so it goes by one of its endpoints'.
  std::map<Id, std::string> names;
  for (const auto& [name, stream] : viewer.ledger.streams()) {
    names[*(stream.publishers.empty() ? stream.subscribers : stream.publishers).begin()] = name;
  }
  v1::StreamList list;
  list.set_next_page_token(
      fill_page(names, request, *list.mutable_streams(),
                [&](const std::string& name) { return stream_entry(viewer, name); }));
  return list;
}

}  // namespace tensorheap::daemon
