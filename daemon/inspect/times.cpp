#include "inspect/times.hpp"

#include "inspect/paging.hpp"
#include "link/page.hpp"
#include "link/samples.hpp"
#include "os/deadline.hpp"

namespace tensorheap::daemon {
namespace {

using SampleList = std::vector<SampleCopy>;
using Durations = std::vector<std::int64_t>;

constexpr std::int64_t window_ns = 5'000'000'000;

/// Null for a publisher that writes none.
abi::PublisherTimes* times_of(const Ledger& ledger, const Endpoint& publisher) {
  const state::Publisher& role = publisher.record.publisher();
  if (role.revision() == 0) return nullptr;
  return times_in(ledger.client_of(publisher).page_mapping, role.counter_slot());
}

SampleList sent_by(const Ledger& ledger, const Endpoint& publisher, std::int64_t now_ns) {
  abi::PublisherTimes* times = times_of(ledger, publisher);
  return times != nullptr ? read_samples(times->samples, now_ns) : SampleList();
}

SampleList received_on(const Link& link, std::int64_t now_ns) {
  if (link.record.revision() == 0) return {};
  return read_samples(samples_of_link(link.mapping.data(), link.record.queue_capacity()), now_ns);
}

/// Those within the window that ends with the last; but two at least, for a slow stream's rate.
std::span<const SampleCopy> recent(const SampleList& samples) {
  std::span<const SampleCopy> rest = samples;
  while (rest.size() > 2 && rest.back().time_ns - rest.front().time_ns > window_ns) {
    rest = rest.subspan(1);
  }
  return rest;
}

/// A program may use any numbers for timestamps, and those that cannot be times give no age.
void add_age(const SampleCopy& sample, Durations& ages) {
  if (sample.timestamp > 0 && sample.timestamp <= sample.time_ns) {
    ages.push_back(sample.time_ns - sample.timestamp);
  }
}

/// By nearest rank. `values` is not empty.
v1::Quantiles quantiles_of(Durations values) {
  std::ranges::sort(values);
  v1::Quantiles quantiles;
  quantiles.set_p50_ns(values[(values.size() - 1) / 2]);
  quantiles.set_p99_ns(values[(values.size() * 99 - 1) / 100]);
  return quantiles;
}

/// It falls once the next frame is overdue.
double rate_of(std::span<const SampleCopy> samples, std::int64_t now_ns) {
  const auto frames = static_cast<double>(samples.back().count - samples.front().count);
  const auto span = static_cast<double>(samples.back().time_ns - samples.front().time_ns);
  if (frames == 0 || span <= 0) return 0;
  const double overdue = static_cast<double>(now_ns - samples.back().time_ns) - span / frames;
  return overdue > window_ns ? 0 : frames * 1e9 / (span + std::max(overdue, 0.0));
}

/// Whose replies a link carries, or 0.
std::uint64_t caller_of_replies(const Ledger& ledger, const Link& link) {
  const Endpoint& subscriber = ledger.endpoint(link.record.subscriber());
  return subscriber.record.channel() == v1::REPLIES ? subscriber.id() : 0;
}

void add_queue_times(const Ledger& ledger, const Link& link, std::span<const SampleCopy> received,
                     std::int64_t now_ns, Durations& queued) {
  if (link.ended()) return;
  const std::uint64_t caller = caller_of_replies(ledger, link);
  std::map<std::uint64_t, std::int64_t> sent_ns;
  for (const SampleCopy& sent : sent_by(ledger, ledger.endpoint(link.record.publisher()), now_ns)) {
    if (sent.detail == caller) sent_ns[sent.sequence] = sent.time_ns;
  }
  for (const SampleCopy& sample : received) {
    const auto sent = sent_ns.find(sample.sequence);
    if (sent == sent_ns.end()) continue;
    queued.push_back(std::max<std::int64_t>(sample.time_ns - sent->second, 0));
  }
}

v1::Track::Sample& add_sample(v1::Track& track, const SampleCopy& sample) {
  v1::Track::Sample& added = *track.add_samples();
  added.set_number(sample.number);
  added.set_sequence(sample.sequence);
  added.set_timestamp(sample.timestamp);
  added.set_time_ns(sample.time_ns);
  added.set_span_ns(sample.span_ns);
  // A publisher does not know its own epoch.
  const bool is_own = sample.origin_epoch == 0;
  added.set_origin_epoch(is_own ? track.epoch() : sample.origin_epoch);
  added.set_origin_sequence(is_own ? sample.sequence : sample.origin_sequence);
  return added;
}

/// `id` is a publisher's, or a link's.
std::optional<v1::Track> track_of(const Viewer& viewer, Id id, std::int64_t since_ns) {
  Ledger& ledger = viewer.ledger;
  const Link* link = ledger.find_link(id);
  const Endpoint& endpoint = ledger.endpoint(link != nullptr ? link->record.subscriber() : id);
  const Client& client = ledger.client_of(endpoint);
  if (!viewer.sees(client.uid())) return std::nullopt;
  v1::Track track;
  track.set_epoch(link != nullptr ? link->record.epoch() : endpoint.record.publisher().epoch());
  if (link != nullptr) {
    for (const SampleCopy& sample : received_on(*link, monotonic_ns())) {
      if (sample.span_ns != 0 && sample.time_ns + sample.span_ns < since_ns) continue;
      add_sample(track, sample).set_caller(caller_of_replies(ledger, *link));
    }
  } else {
    for (const SampleCopy& sample : sent_by(ledger, endpoint, monotonic_ns())) {
      if (sample.time_ns >= since_ns) add_sample(track, sample).set_caller(sample.detail);
    }
  }
  if (track.samples().empty()) return std::nullopt;
  track.set_id(id);
  *track.mutable_process() = viewer.process(client.id(), client.uid());
  track.set_name(link != nullptr ? link->record.stream() : endpoint.record.stream());
  track.set_carries(static_cast<v1::Track::Carries>(endpoint.record.channel()));
  track.set_sends(link == nullptr);
  return track;
}

}  // namespace

void add_times(const Ledger& ledger, const Endpoint& publisher, v1::PublisherEntry& entry) {
  const abi::PublisherTimes* shared = times_of(ledger, publisher);
  if (shared == nullptr || shared->last_sent_ns == 0) return;
  const std::int64_t now = monotonic_ns();
  const SampleList all = sent_by(ledger, publisher, now);
  // In this order, a wait that ends meanwhile is not counted twice.
  std::int64_t blocked_ns = bounded_time(shared->blocked_ns, now);
  const std::int64_t waits_since = bounded_time(shared->blocked_since_ns, now);
  if (waits_since != 0 && !publisher.record.publisher().finished()) blocked_ns += now - waits_since;

  v1::PublisherTimes& times = *entry.mutable_times();
  times.set_idle_ns(now - bounded_time(shared->last_sent_ns, now));
  times.set_blocked_ns(blocked_ns);
  times.set_skipped(shared->skipped);
  SampleCopy from{.time_ns = bounded_time(shared->last_sent_ns, now)};
  for (std::size_t index = all.size(); index-- > 0;) {
    if (index + 1 == all.size() || now - all[index].time_ns <= window_ns) from = all[index];
    if (index == 0) continue;
    const std::int64_t gap = std::max<std::int64_t>(all[index].time_ns - all[index - 1].time_ns, 0);
    times.set_longest_gap_ns(std::max<std::uint64_t>(times.longest_gap_ns(), gap));
  }
  const double share =
      static_cast<double>(blocked_ns - from.span_ns) / static_cast<double>(now - from.time_ns + 1);
  times.set_blocked(std::clamp(share, 0.0, 1.0));
  Durations ages;
  for (const SampleCopy& sample : recent(all)) add_age(sample, ages);
  if (!ages.empty()) *times.mutable_age() = quantiles_of(std::move(ages));
}

void add_times(const Ledger& ledger, std::span<const Link* const> links,
               v1::SubscriberEntry& entry) {
  const std::int64_t now = monotonic_ns();
  Durations ages;
  Durations held;
  Durations queued;
  std::uint32_t count = 0;
  double stale = 0;
  double missed = 0;
  double received = 0;
  double rate = 0;
  std::int64_t last_ns = 0;
  for (const Link* link : links) {
    const SampleList all = received_on(*link, now);
    const std::span<const SampleCopy> samples = recent(all);
    if (samples.empty()) continue;
    for (const SampleCopy& sample : samples) {
      add_age(sample, ages);
      if (sample.span_ns != 0) held.push_back(sample.span_ns);
      stale += static_cast<double>(sample.detail & 1);
      ++count;
    }
    add_queue_times(ledger, *link, samples, now, queued);
    const SampleCopy& first = samples.front();
    const SampleCopy& last = samples.back();
    const std::uint64_t since = std::max(last.detail / 2, first.detail / 2) - first.detail / 2;
    missed += static_cast<double>(since);
    received += static_cast<double>(last.count - first.count);
    rate += rate_of(samples, now);
    last_ns = std::max(last_ns, last.time_ns);
  }
  if (count == 0) return;
  v1::SubscriberTimes& times = *entry.mutable_times();
  if (!ages.empty()) *times.mutable_age() = quantiles_of(std::move(ages));
  if (!held.empty()) *times.mutable_held() = quantiles_of(std::move(held));
  if (!queued.empty()) *times.mutable_queued() = quantiles_of(std::move(queued));
  times.set_rate(rate);
  times.set_stale(stale / count);
  times.set_missed(missed == 0 ? 0 : missed / (missed + received));
  times.set_idle_ns(now - last_ns);
  times.set_samples(count);
}

v1::TrackList list_tracks(const Viewer& viewer, const v1::TrackRequest& request) {
  v1::TrackList list;
  list.set_now_ns(monotonic_ns());
  std::map<Id, Id> ids;
  for (const auto& [id, endpoint] : viewer.ledger.endpoints()) {
    if (endpoint.record.has_publisher()) ids[id] = id;
  }
  for (const auto& [id, link] : viewer.ledger.links()) ids[id] = id;
  const auto since_ns = static_cast<std::int64_t>(request.since_ns() & INT64_MAX);
  list.set_next_page_token(fill_page(ids, request.page(), *list.mutable_tracks(),
                                     [&](Id id) { return track_of(viewer, id, since_ns); }));
  return list;
}

}  // namespace tensorheap::daemon
