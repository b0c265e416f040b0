#include "metrics/flows.hpp"

#include <optional>

namespace tensorheap::metrics {
namespace {

void add_times(const v1::SubscriberTimes& times, const Labels& labels, Samples& out) {
  if (times.has_age()) {
    out.worst("subscriber_age_p50_seconds", "The median age of recent frames on receipt.", labels,
              in_seconds(times.age().p50_ns()));
    out.worst("subscriber_age_p99_seconds", "Its 99th percentile.", labels,
              in_seconds(times.age().p99_ns()));
  }
  if (times.has_held()) {
    out.worst("subscriber_held_p50_seconds", "The median time that recent frames were held.",
              labels, in_seconds(times.held().p50_ns()));
    out.worst("subscriber_held_p99_seconds", "Its 99th percentile.", labels,
              in_seconds(times.held().p99_ns()));
  }
  out.worst("subscriber_stale_ratio", "The share of recent frames taken while a newer one waited.",
            labels, times.stale());
}

void add_times(const v1::StreamEntry& stream, const Labels& labels, Samples& out) {
  std::optional<std::uint64_t> idle_ns;
  for (const v1::PublisherEntry& publisher : stream.publishers()) {
    if (!publisher.has_times()) continue;
    const v1::PublisherTimes& times = publisher.times();
    out.running_sum("stream_skipped_frames_total", "Frames that its sources have passed over.",
                    labels, times.skipped());
    out.worst("stream_blocked_ratio", "The share of recent time that a publisher spent waiting.",
              labels, times.blocked());
    if (!publisher.finished()) idle_ns = std::min(idle_ns.value_or(UINT64_MAX), times.idle_ns());
  }
  if (idle_ns) {
    out.worst("stream_idle_seconds", "The time since its last frame.", labels,
              in_seconds(*idle_ns));
  }
}

void add_subscribers(const v1::StreamEntry& stream, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    names.weigh(entry.process().name(), entry.depth() + entry.hold());
  }
  names.choose("subscriber", values_per_stream, budget, stream.name());
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    const Labels labels = {{"stream", printable(stream.name())},
                           {"subscriber", names.shown(entry.process().name())}};
    out.worst("subscriber_lag_frames", "Frames that wait in the queue.", labels,
              static_cast<double>(entry.lag()));
    out.worst("subscriber_oldest_held_seconds", "How long the oldest frame has been held.", labels,
              in_seconds(entry.oldest_held_ns()));
    if (entry.has_times()) add_times(entry.times(), labels, out);
    // A sum over a changing set would go down, which a counter may not.
    if (!names.has(entry.process().name())) continue;
    const auto count =
        stream.shared() || !entry.group().empty() ? &Samples::running_sum : &Samples::counter;
    (out.*count)("subscriber_received_frames_total", "Frames received.", labels, entry.received());
    (out.*count)("subscriber_dropped_frames_total", "Frames dropped.", labels, entry.dropped());
  }
}

void add_groups(const v1::StreamEntry& stream, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  bool any = false;
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    if (entry.group().empty()) continue;
    names.weigh(entry.group(), 1);
    any = true;
  }
  names.choose("group", values_per_stream, budget, stream.name());
  if (any || stream.lost() != 0) {
    out.running_sum("stream_lost_frames_total", "Frames that its lossless groups have lost.",
                    {{"stream", printable(stream.name())}}, stream.lost());
  }
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    if (entry.group().empty()) continue;
    const Labels labels = {{"stream", printable(stream.name())},
                           {"group", names.shown(entry.group())}};
    out.gauge("group_members", "Subscribers in the group.", labels, 1);
    if (!names.has(entry.group())) continue;
    out.running_sum("group_received_frames_total", "Frames that they received.", labels,
                    entry.received());
  }
}

void add_streams(const v1::StreamList& list, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  for (const v1::StreamEntry& stream : list.streams())
    names.weigh(stream.name(), stream.pool_bytes());
  names.choose("stream", values_per_scrape, budget);
  out.gauge("streams", "Streams with a publisher or a subscriber.", {}, list.streams_size());
  for (const v1::StreamEntry& stream : list.streams()) {
    const Labels labels = {{"stream", names.shown(stream.name())}};
    out.gauge("stream_pool_bytes", "Memory in the stream's pool.", labels, stream.pool_bytes());
    out.gauge("stream_publishers", "Its publishers.", labels, stream.publishers_size());
    out.gauge("stream_subscribers", "Its subscribers.", labels, stream.subscribers_size());
    for (const v1::PublisherEntry& publisher : stream.publishers()) {
      if (publisher.retain() == 0) continue;
      out.gauge("stream_retained_frames", "Frames kept for late subscribers.", labels,
                std::min<std::uint64_t>(publisher.retain(), publisher.sent()));
      out.gauge("stream_finished_publishers", "Publishers that stay only for those.", labels,
                publisher.finished());
    }
    if (!names.has(stream.name())) continue;
    const auto count = stream.shared() ? &Samples::running_sum : &Samples::counter;
    (out.*count)("stream_sent_frames_total", "Frames sent by its publishers.", labels,
                 stream.sent());
    add_times(stream, labels, out);
    add_groups(stream, budget, out);
    add_subscribers(stream, budget, out);
  }
}

void add_patterns(const v1::PatternList& list, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  for (const v1::PatternEntry& entry : list.patterns())
    names.weigh(entry.subscriber().pattern(), 1);
  names.choose("pattern", values_per_scrape, budget);
  for (const v1::PatternEntry& entry : list.patterns()) {
    const Labels labels = {{"pattern", names.shown(entry.subscriber().pattern())}};
    out.gauge("pattern_subscribers", "Subscribers with this pattern.", labels, 1);
    out.worst("pattern_streams", "The most streams that one of them reads.", labels,
              entry.streams_size());
  }
}

void add_service(const v1::ServiceEntry& service, const LabelChoice& names, Samples& out) {
  const Labels labels = {{"service", names.shown(service.name())}};
  std::uint64_t pool_bytes = 0;
  std::uint64_t answered = 0;
  std::uint64_t oldest_ns = 0;
  for (const v1::WorkerEntry& worker : service.workers()) {
    pool_bytes += worker.replies().pool_bytes();
    answered += worker.replies().sent();
    oldest_ns = std::max(oldest_ns, worker.requests().oldest_held_ns());
  }
  std::uint64_t in_flight = 0;
  std::uint64_t lost = 0;
  for (const v1::CallerEntry& caller : service.callers()) {
    in_flight += caller.in_flight();
    lost += caller.requests().lost();
  }
  out.gauge("service_workers", "The service's workers.", labels, service.workers_size());
  out.gauge("service_callers", "Its callers.", labels, service.callers_size());
  out.gauge("service_pool_bytes", "Memory for its replies.", labels, pool_bytes);
  out.gauge("service_calls_in_flight", "Calls that have not ended.", labels, in_flight);
  out.worst("service_oldest_held_seconds", "How long a worker has had the oldest request.", labels,
            in_seconds(oldest_ns));
  if (!names.has(service.name())) return;
  out.running_sum("service_answered_calls_total", "Replies and failures sent.", labels, answered);
  out.running_sum("service_lost_calls_total", "Calls that outlived two workers.", labels, lost);
}

}  // namespace

void add_flows(const Snapshot& snapshot, LabelBudget& budget, Samples& out) {
  add_streams(snapshot.streams, budget, out);
  add_patterns(snapshot.patterns, budget, out);
  LabelChoice names;
  for (const v1::ServiceEntry& service : snapshot.services.services()) {
    names.weigh(service.name(), service.workers_size() + service.callers_size());
  }
  names.choose("service", values_per_scrape, budget);
  for (const auto& service : snapshot.services.services()) add_service(service, names, out);
}

}  // namespace tensorheap::metrics
