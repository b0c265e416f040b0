#include "metrics/families.hpp"

#include "metrics/flows.hpp"
#include "text/text.hpp"

namespace tensorheap::metrics {
namespace {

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

}  // namespace

std::vector<prometheus::MetricFamily> families_of(const Snapshot& snapshot, History& history) {
  Samples out(history.sums);
  add_status(snapshot.status, out);
  for (const v1::HeapEntry& heap : snapshot.heaps.heaps()) add_heap(heap, out);
  add_clients(snapshot.clients, history.labels, out);
  add_flows(snapshot, history.labels, out);
  return std::move(out).families();
}

}  // namespace tensorheap::metrics
