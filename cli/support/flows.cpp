#include "support/flows.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {

Result<Flows> read_flows(Inspector& inspector) {
  Flows flows;
  TH_ASSIGN(flows.streams, inspector.streams());
  TH_ASSIGN(flows.patterns, inspector.patterns());
  TH_ASSIGN(flows.services, inspector.services());
  return flows;
}

std::vector<Group> groups_of(const v1::StreamEntry& stream) {
  std::vector<Group> groups;
  for (const v1::SubscriberEntry& entry : stream.subscribers()) {
    if (entry.group().empty()) continue;
    const std::uint32_t uid = entry.process().uid();
    auto group = std::ranges::find_if(
        groups, [&](const Group& one) { return one.name == entry.group() && one.uid == uid; });
    if (group == groups.end()) group = groups.insert(group, {entry.group(), uid, entry.policy()});
    ++group->members;
    group->received += entry.received();
    group->dropped += entry.dropped();
  }
  return groups;
}

ServiceTotals totals_of(const v1::ServiceEntry& service) {
  ServiceTotals totals;
  for (const v1::WorkerEntry& worker : service.workers()) {
    totals.answered += worker.replies().sent();
    totals.rate += worker.replies().rate();
    totals.pool_bytes += worker.replies().pool_bytes();
    totals.oldest_held_ns = std::max(totals.oldest_held_ns, worker.requests().oldest_held_ns());
  }
  for (const v1::CallerEntry& caller : service.callers()) {
    totals.in_flight += caller.in_flight();
    totals.lost += caller.requests().lost();
  }
  return totals;
}

bool lacks_worker(const v1::ServiceEntry& service) {
  return !service.callers().empty() &&
         std::ranges::all_of(service.callers(), [](auto& one) { return one.workers() == 0; });
}

std::optional<std::uint64_t> idle_ns_of(const v1::StreamEntry& stream) {
  std::optional<std::uint64_t> least;
  for (const v1::PublisherEntry& entry : stream.publishers()) {
    if (entry.has_times()) least = std::min(least.value_or(UINT64_MAX), entry.times().idle_ns());
  }
  return least;
}

std::string median_text(const v1::Quantiles& quantiles) {
  return quantiles.p99_ns() == 0 ? "-" : human_delay(quantiles.p50_ns());
}

const char* state_of(const v1::SubscriberEntry& entry) {
  // The daemon keeps a reason for just as long as a publisher does not serve the subscriber.
  if (!entry.linked()) return "waiting";
  return entry.refusal().empty() ? "served" : "paused";
}

}  // namespace tensorheap::cli
