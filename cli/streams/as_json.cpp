#include "streams/output.hpp"
#include "support/entries.hpp"

namespace tensorheap::cli {
namespace {

void write_time_fields(Json& json, const v1::SubscriberTimes& times) {
  json.seconds("age_p50", times.age().p50_ns(), times.has_age());
  json.seconds("age_p99", times.age().p99_ns(), times.has_age());
  json.seconds("held_p50", times.held().p50_ns(), times.has_held());
  json.seconds("held_p99", times.held().p99_ns(), times.has_held());
  json.seconds("queued_p50", times.queued().p50_ns(), times.has_queued());
  json.field("stale", times.stale());
}

void write_time_fields(Json& json, const v1::PublisherEntry& entry) {
  const v1::PublisherTimes& times = entry.times();
  json.seconds("idle_seconds", times.idle_ns(), entry.has_times());
  json.seconds("blocked_seconds", times.blocked_ns(), entry.has_times());
  json.field("blocked", times.blocked()).field("skipped", times.skipped());
}

void write_holding_fields(Json& json, const v1::SubscriberEntry& entry) {
  write_time_fields(json, entry.times());
  json.field("held", entry.held()).key("oldest_held");
  if (entry.held() == 0) {
    json.null();
  } else {
    json.begin_object().field("sequence", entry.oldest_held_sequence());
    json.field("age_ns", entry.oldest_held_ns()).end_object();
  }
  json.field_or_null("refusal", entry.refusal());
}

void write_subscriber_fields(Json& json, const v1::SubscriberEntry& entry) {
  write_process_fields(json, entry.process());
  json.field("policy", describe(entry.policy())).field("depth", entry.depth());
  json.field("hold", entry.hold()).field("linked", entry.linked()).field("state", state_of(entry));
  json.field("received", entry.received()).field("dropped", entry.dropped());
  json.field("rate", entry.times().rate());
  write_holding_fields(json.field("lag", entry.lag()), entry);
  json.field_or_null("group", entry.group()).field_or_null("pattern", entry.pattern());
}

void write_subscriber(Json& json, const v1::SubscriberEntry& entry) {
  write_subscriber_fields(json.begin_object(), entry);
  json.end_object();
}

void write_publisher(Json& json, const v1::PublisherEntry& entry) {
  write_process_fields(json.begin_object(), entry.process());
  json.field("pool_buffers", entry.pool_buffers()).field("pool_bytes", entry.pool_bytes());
  json.field("sent", entry.sent()).field("rate", entry.rate()).field("retain", entry.retain());
  write_time_fields(json, entry);
  json.field("finished", entry.finished()).field("lost", entry.lost()).end_object();
}

void write_group(Json& json, const Group& group) {
  json.begin_object().field("name", group.name).field("uid", group.uid);
  json.field("policy", describe(group.policy)).field("members", group.members);
  json.field("received", group.received).field("dropped", group.dropped).end_object();
}

void write_stream(Json& json, const v1::StreamEntry& stream) {
  json.begin_object().field("name", stream.name()).key("publisher");
  if (stream.has_publisher()) {
    write_process(json, stream.publisher());
  } else {
    json.null();
  }
  write_layout(json.key("layout"), stream.layout());
  json.field("generation", stream.generation()).field("pool_buffers", stream.pool_buffers());
  json.field("pool_bytes", stream.pool_bytes()).list("heaps", stream.heaps());
  json.field("sent", stream.sent()).field("rate", stream.rate());
  const auto idle_ns = idle_ns_of(stream);
  std::uint64_t skipped = 0;
  for (const v1::PublisherEntry& entry : stream.publishers()) skipped += entry.times().skipped();
  json.seconds("idle_seconds", idle_ns.value_or(0), idle_ns.has_value()).field("skipped", skipped);
  json.list("subscribers", stream.subscribers(), write_subscriber);
  json.field("shared", stream.shared()).list("publishers", stream.publishers(), write_publisher);
  json.list("groups", groups_of(stream), write_group).field("lost", stream.lost()).end_object();
}

void write_pattern(Json& json, const v1::PatternEntry& entry) {
  write_subscriber_fields(json.begin_object(), entry.subscriber());
  json.list("streams", entry.streams()).end_object();
}

void write_worker(Json& json, const v1::WorkerEntry& worker) {
  const v1::SubscriberEntry& requests = worker.requests();
  const v1::PublisherEntry& replies = worker.replies();
  write_process_fields(json.begin_object(), requests.process());
  write_layout(json.key("request"), worker.request_layout());
  json.field("pool_buffers", replies.pool_buffers()).field("pool_bytes", replies.pool_bytes());
  json.field("received", requests.received()).field("answered", replies.sent());
  json.field("rate", replies.rate()).field("lag", requests.lag()).field("hold", requests.hold());
  write_holding_fields(json, requests);
  json.end_object();
}

void write_caller(Json& json, const v1::CallerEntry& caller) {
  const v1::PublisherEntry& requests = caller.requests();
  write_process_fields(json.begin_object(), requests.process());
  json.field("workers", caller.workers()).field("calls", requests.sent());
  json.field("rate", requests.rate()).field("in_flight", caller.in_flight());
  json.field("max_in_flight", caller.max_in_flight()).field("lost", requests.lost());
  write_time_fields(json, requests);
  write_holding_fields(json, caller.replies());
  json.end_object();
}

void write_service(Json& json, const v1::ServiceEntry& service) {
  const ServiceTotals totals = totals_of(service);
  write_layout(json.begin_object().field("name", service.name()).key("reply"),
               service.reply_layout());
  json.field("pool_bytes", totals.pool_bytes).field("answered", totals.answered);
  json.field("rate", totals.rate).field("in_flight", totals.in_flight).field("lost", totals.lost);
  json.list("workers", service.workers(), write_worker);
  json.list("callers", service.callers(), write_caller).end_object();
}

}  // namespace

std::string flows_json(const Flows& flows) {
  Json json;
  json.begin_object().list("streams", flows.streams, write_stream);
  // Scripts compare the whole output with {"streams": []} to learn that nothing runs.
  if (!flows.patterns.empty()) json.list("patterns", flows.patterns, write_pattern);
  if (!flows.services.empty()) json.list("services", flows.services, write_service);
  return json.end_object().text();
}

}  // namespace tensorheap::cli
