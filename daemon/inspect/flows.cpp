// Streams, patterns and services. A viewer sees the endpoints of the users that it may inspect, and
// without their names those that are linked to them.
#include "inspect/endpoints.hpp"
#include "inspect/paging.hpp"

namespace tensorheap::daemon {
namespace {

using LinkList = std::vector<const Link*>;

/// What a viewer may see of one stream.
struct VisiblePart {
  std::set<Id> publishers;
  std::map<Id, LinkList> subscribers;
};

bool sees_endpoint(const Viewer& viewer, Id endpoint) {
  return viewer.sees(viewer.ledger.client_of(viewer.ledger.endpoint(endpoint)).uid());
}

VisiblePart visible_part(const Viewer& viewer, const Stream& stream) {
  VisiblePart part;
  for (const Id id : stream.subscribers) {
    if (sees_endpoint(viewer, id)) part.subscribers.try_emplace(id);
  }
  for (const Id id : stream.publishers) {
    const bool seen = sees_endpoint(viewer, id);
    if (seen) part.publishers.insert(id);
    for (const Id link_id : viewer.ledger.endpoint(id).links) {
      const Link& link = viewer.ledger.link(link_id);
      if (!seen && !sees_endpoint(viewer, link.record.subscriber())) continue;
      part.publishers.insert(id);
      part.subscribers[link.record.subscriber()].push_back(&link);
    }
  }
  return part;
}

/// A pattern's refusal belongs only under the stream that it came from.
std::string refusal_by(const Stream& stream, const Endpoint& subscriber) {
  for (const auto& refusal : subscriber.record.subscriber().refusals()) {
    if (stream.publishers.contains(refusal.publisher())) return refusal.error().message();
  }
  return {};
}

void add_publishers(const Viewer& viewer, const std::set<Id>& publishers, v1::StreamEntry& entry) {
  Ledger& ledger = viewer.ledger;
  std::set<std::string> heaps;
  for (const Id id : publishers) {
    const Endpoint& publisher = ledger.endpoint(id);
    const state::Publisher& role = publisher.record.publisher();
    const v1::PublisherEntry& one = *entry.add_publishers() = publisher_entry(viewer, publisher);
    if (!entry.has_publisher()) {
      *entry.mutable_publisher() = one.process();
      *entry.mutable_layout() = layout_of(ledger, publisher);
      entry.set_shared(role.shared());
    }
    entry.set_generation(std::max(entry.generation(), role.generation()));
    entry.set_pool_buffers(entry.pool_buffers() + one.pool_buffers());
    entry.set_pool_bytes(entry.pool_bytes() + one.pool_bytes());
    entry.set_sent(entry.sent() + one.sent());
    entry.set_rate(entry.rate() + one.rate());
    entry.set_lost(entry.lost() + one.lost());
    for (const Id buffer : role.pool()) heaps.insert(ledger.buffer(buffer).record.heap());
  }
  entry.mutable_heaps()->Add(heaps.begin(), heaps.end());
}

std::optional<v1::StreamEntry> stream_entry(const Viewer& viewer, const std::string& name) {
  const Stream& stream = viewer.ledger.stream(name);
  const VisiblePart part = visible_part(viewer, stream);
  if (part.publishers.empty() && part.subscribers.empty()) return std::nullopt;
  v1::StreamEntry entry;
  entry.set_name(name);
  add_publishers(viewer, part.publishers, entry);
  for (const auto& [id, links] : part.subscribers) {
    const Endpoint& subscriber = viewer.ledger.endpoint(id);
    auto& added = *entry.add_subscribers() = subscriber_entry(viewer, subscriber, links);
    if (!added.pattern().empty()) added.set_refusal(refusal_by(stream, subscriber));
  }
  return entry;
}

std::optional<v1::PatternEntry> pattern_entry(const Viewer& viewer, const Endpoint& subscriber) {
  if (!subscriber.record.subscriber().pattern() || !sees_endpoint(viewer, subscriber.id())) {
    return std::nullopt;
  }
  LinkList links;
  std::set<std::string> streams;
  for (const auto& [publisher, link] : subscriber.sources) {
    links.push_back(&viewer.ledger.link(link));
    streams.insert(viewer.ledger.endpoint(publisher).record.stream());
  }
  v1::PatternEntry entry;
  *entry.mutable_subscriber() = subscriber_entry(viewer, subscriber, links);
  entry.mutable_streams()->Add(streams.begin(), streams.end());
  return entry;
}

std::optional<v1::ServiceEntry> service_entry(const Viewer& viewer, const std::string& name) {
  Ledger& ledger = viewer.ledger;
  VisiblePart requests = visible_part(viewer, ledger.stream(name, v1::REQUESTS));
  VisiblePart replies = visible_part(viewer, ledger.stream(name, v1::REPLIES));
  v1::ServiceEntry entry;
  entry.set_name(name);
  // One without a partner is in the middle of joining or leaving.
  for (const auto& [id, links] : requests.subscribers) {
    const Endpoint& taker = ledger.endpoint(id);
    const Endpoint* replier = ledger.find_endpoint(taker.record.partner());
    if (replier == nullptr) continue;
    v1::WorkerEntry& worker = *entry.add_workers();
    *worker.mutable_requests() = subscriber_entry(viewer, taker, links);
    *worker.mutable_replies() = publisher_entry(viewer, *replier);
    if (taker.record.layout().kind_case() != v1::Layout::KIND_NOT_SET) {
      *worker.mutable_request_layout() = taker.record.layout();
    }
    if (!entry.has_reply_layout()) *entry.mutable_reply_layout() = layout_of(ledger, *replier);
  }
  for (const Id id : requests.publishers) {
    const Endpoint& asker = ledger.endpoint(id);
    const Endpoint* taker = ledger.find_endpoint(asker.record.partner());
    if (taker == nullptr) continue;
    v1::CallerEntry& caller = *entry.add_callers();
    *caller.mutable_requests() = publisher_entry(viewer, asker);
    *caller.mutable_replies() = subscriber_entry(viewer, *taker, replies.subscribers[taker->id()]);
    caller.set_max_in_flight(asker.record.publisher().hold());
    caller.set_in_flight(
        std::min(counters_of(ledger, asker).in_flight.load(), caller.max_in_flight()));
    caller.set_workers(static_cast<std::uint32_t>(asker.links.size()));
  }
  if (entry.workers().empty() && entry.callers().empty()) return std::nullopt;
  return entry;
}

/// A stream has no id of its own, so it goes by one of its endpoints'.
std::map<Id, std::string> names_by_id(const Ledger& ledger, v1::Channel channel) {
  std::map<Id, std::string> names;
  for (const auto& [name, stream] : ledger.streams(channel)) {
    names[*(stream.publishers.empty() ? stream.subscribers : stream.publishers).begin()] = name;
  }
  return names;
}

}  // namespace

v1::StreamList list_streams(const Viewer& viewer, const v1::ListRequest& request) {
  v1::StreamList list;
  list.set_next_page_token(
      fill_page(names_by_id(viewer.ledger, v1::FRAMES), request, *list.mutable_streams(),
                [&](const std::string& name) { return stream_entry(viewer, name); }));
  return list;
}

v1::PatternList list_patterns(const Viewer& viewer, const v1::ListRequest& request) {
  v1::PatternList list;
  list.set_next_page_token(
      fill_page(viewer.ledger.endpoints(), request, *list.mutable_patterns(),
                [&](const Endpoint& one) { return pattern_entry(viewer, one); }));
  return list;
}

v1::ServiceList list_services(const Viewer& viewer, const v1::ListRequest& request) {
  v1::ServiceList list;
  list.set_next_page_token(
      fill_page(names_by_id(viewer.ledger, v1::REQUESTS), request, *list.mutable_services(),
                [&](const std::string& name) { return service_entry(viewer, name); }));
  return list;
}

}  // namespace tensorheap::daemon
