#include "metrics/families.hpp"

#include <algorithm>

#include "text/text.hpp"

namespace tensorheap::metrics {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr std::size_t values_ever = 256;
constexpr std::size_t values_per_scrape = 32;
constexpr std::size_t subscribers_per_stream = 8;
/// Stands for all values that are left out.
constexpr const char* other_values = "(other)";

/// Gathers samples. Those with the same name and labels add up.
class Samples {
 public:
  void gauge(const char* name, const char* help, const Labels& labels, auto value) {
    sample(name, help, prometheus::MetricType::Gauge, labels).gauge.value +=
        static_cast<double>(value);
  }
  void counter(const char* name, const char* help, const Labels& labels, std::uint64_t value) {
    sample(name, help, prometheus::MetricType::Counter, labels).counter.value +=
        static_cast<double>(value);
  }
  /// A gauge of which the greatest counts.
  void worst(const char* name, const char* help, const Labels& labels, double value) {
    double& held = sample(name, help, prometheus::MetricType::Gauge, labels).gauge.value;
    held = std::max(held, value);
  }

  [[nodiscard]] std::vector<prometheus::MetricFamily> families() && {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return all;
  }

 private:
  prometheus::ClientMetric& sample(const char* name, const char* help, prometheus::MetricType type,
                                   const Labels& labels) {
    auto& family = families_[name];
    if (family.name.empty()) family = {concat("tensorheap_", name), help, type};
    const auto found = std::ranges::find(family.metric, labels, &prometheus::ClientMetric::label);
    if (found != family.metric.end()) return *found;
    return family.metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::map<std::string, prometheus::MetricFamily> families_;
};

/// Chooses the values of one label for one scrape: the weightiest that the budget allows.
class LabelChoice {
 public:
  void weigh(const std::string& value, std::uint64_t weight) { weights_[value] += weight; }

  /// `scope` tells equal values apart that stand beside different labels.
  void choose(const std::string& label, std::size_t most, LabelBudget& budget,
              const std::string& scope = {}) {
    std::vector<std::pair<std::string, std::uint64_t>> ranked(weights_.begin(), weights_.end());
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return std::tie(b.second, a.first) < std::tie(a.second, b.first);
    });
    for (const auto& [value, weight] : ranked) {
      if (chosen_.size() < most && budget.admit(label, concat(scope, '\n', value)))
        chosen_.insert(value);
    }
  }

  [[nodiscard]] bool has(const std::string& value) const { return chosen_.contains(value); }
  [[nodiscard]] std::string shown(const std::string& value) const {
    return has(value) ? printable(value) : other_values;
  }

 private:
  std::map<std::string, std::uint64_t> weights_;
  std::set<std::string> chosen_;
};

double in_seconds(std::uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

void add_status(const v1::Status& status, Samples& out) {
  out.gauge("build_info", "The daemon's version.", {{"version", status.version()}}, 1);
  out.gauge("uptime_seconds", "Time since the daemon started.", {}, in_seconds(status.uptime_ns()));
  out.counter("restarts_total", "Times that the daemon took its state back.", {},
              status.restarts());
  out.gauge("fds", "Descriptors spent on buffers, clients and links.", {}, status.fds_used());
  out.gauge("fds_limit", "Descriptors that the daemon may spend.", {}, status.fds_limit());
  out.gauge("config_valid", "0 if the last reload was refused.", {}, status.config_error().empty());
}

void add_heap(const v1::HeapEntry& heap, Samples& out) {
  const Labels labels = {{"heap", printable(heap.name())}};
  out.gauge("heap_usable", "0 if the daemon cannot use the heap.", labels, heap.unusable().empty());
  out.gauge("heap_used_bytes", "Memory charged to the heap.", labels, heap.used());
  out.gauge("heap_peak_bytes", "The most that was ever charged to it.", labels, heap.peak());
  out.gauge("heap_limit_bytes", "The most that may be charged to it.", labels, heap.limit());
  out.gauge("heap_reserved_bytes", "Memory set aside and not in use.", labels, heap.reserved());
  out.gauge("heap_buffers", "Live buffers.", labels, heap.buffers());
  out.counter("heap_allocations_total", "Buffers made.", labels, heap.allocations());
  out.counter("heap_failures_total", "Allocations refused.", labels, heap.failures());
}

void add_clients(const v1::ClientList& list, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  LabelChoice users;
  for (const v1::ClientEntry& client : list.clients()) {
    names.weigh(client.process().name(), client.bytes());
    users.weigh(concat(client.process().uid()), client.bytes());
  }
  names.choose("client", values_per_scrape, budget);
  users.choose("uid", values_per_scrape, budget);
  out.gauge("clients", "Connected clients.", {}, list.clients_size());
  for (const v1::ClientEntry& client : list.clients()) {
    const Labels labels = {{"client", names.shown(client.process().name())}};
    out.gauge("client_bytes", "Memory charged to clients of this name.", labels, client.bytes());
    out.gauge("client_buffers", "Buffers charged to them.", labels, client.buffers());
    out.gauge("client_cached_bytes", "Memory in their reuse caches.", labels,
              client.cached_bytes());
    out.gauge("user_bytes", "Memory charged to this user's clients.",
              {{"uid", users.shown(concat(client.process().uid()))}}, client.bytes());
  }
}

void add_subscribers(const v1::StreamEntry& stream, LabelBudget& budget, Samples& out) {
  LabelChoice names;
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    names.weigh(entry.process().name(), entry.depth() + entry.hold());
  }
  names.choose("subscriber", subscribers_per_stream, budget, stream.name());
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    const Labels labels = {{"stream", printable(stream.name())},
                           {"subscriber", names.shown(entry.process().name())}};
    out.worst("subscriber_lag_frames", "Frames that wait in the queue.", labels,
              static_cast<double>(entry.lag()));
    out.worst("subscriber_oldest_held_seconds", "How long the oldest frame has been held.", labels,
              in_seconds(entry.oldest_held_ns()));
    // A sum over a changing set would go down, which a counter may not.
    if (!names.has(entry.process().name())) continue;
    out.counter("subscriber_received_frames_total", "Frames received.", labels, entry.received());
    out.counter("subscriber_dropped_frames_total", "Frames dropped.", labels, entry.dropped());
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
    out.gauge("stream_publishers", "1 if it has a publisher.", labels, stream.has_publisher());
    out.gauge("stream_subscribers", "Its subscribers.", labels, stream.subscribers_size());
    if (!names.has(stream.name())) continue;
    out.counter("stream_sent_frames_total", "Frames sent by its publisher.", labels, stream.sent());
    add_subscribers(stream, budget, out);
  }
}

}  // namespace

bool LabelBudget::admit(const std::string& label, const std::string& value) {
  auto& values = admitted_[label];
  if (values.size() < values_ever) values.insert(value);
  return values.contains(value);
}

std::vector<prometheus::MetricFamily> families_of(const Snapshot& snapshot, LabelBudget& budget) {
  Samples out;
  add_status(snapshot.status, out);
  for (const v1::HeapEntry& heap : snapshot.heaps.heaps()) add_heap(heap, out);
  add_clients(snapshot.clients, budget, out);
  add_streams(snapshot.streams, budget, out);
  return std::move(out).families();
}

}  // namespace tensorheap::metrics
