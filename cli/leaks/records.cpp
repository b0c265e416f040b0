// What the daemon's own records show.
#include <algorithm>
#include <bitset>
#include <map>

#include "error/fail.hpp"
#include "leaks/finding.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

/// Fewer buffers than this are no trend.
constexpr std::size_t trend_length = 8;

/// The buffers that a client has allocated and still uses.
struct Allocations {
  std::vector<std::uint64_t> ages;
  std::map<std::string, std::uint64_t> bytes_by_name;
};

/// Whether buffers have survived from nearly every part of the last `period`. A client that works
/// through a window of recent buffers has none from the early parts.
bool survivors_throughout(const Allocations& live, std::uint64_t period) {
  std::bitset<trend_length> parts;
  for (const std::uint64_t age : live.ages) parts.set(age / (period / trend_length + 1));
  return parts.count() >= trend_length - 1;
}

template <typename Map>
const auto& largest_item(const Map& amounts) {
  return *std::ranges::max_element(amounts, {}, &Map::value_type::second);
}

}  // namespace

Result<Records> read_records(Inspector& inspector) {
  Records records;
  TH_ASSIGN(records.status, inspector.status());
  TH_ASSIGN(records.heaps, inspector.heaps());
  TH_ASSIGN(records.buffers, inspector.buffers());
  TH_ASSIGN(records.clients, inspector.clients());
  TH_ASSIGN(records.flows, read_flows(inspector));
  return records;
}

std::vector<Finding> growing_clients(const Records& records, Timeout time) {
  std::map<std::uint64_t, Allocations> by_client;
  for (const v1::BufferEntry& entry : *records.buffers) {
    const bool pooled = !entry.stream().empty() || !entry.service().empty();
    if (entry.cached() || entry.kept() || pooled) continue;
    Allocations& live = by_client[entry.owner().client_id()];
    live.ages.push_back(entry.age_ns());
    live.bytes_by_name[entry.buffer().name()] += entry.buffer().capacity();
  }
  const auto least = static_cast<std::uint64_t>(time.count());
  std::vector<Finding> findings;
  for (const v1::ClientEntry& client : records.clients) {
    const Allocations& live = by_client[client.process().client_id()];
    if (live.ages.size() < trend_length) continue;
    const auto [youngest, oldest] = std::ranges::minmax(live.ages);
    // The streak also counts what the client has added to pools.
    const auto streak = std::min<std::uint64_t>(client.growth_streak(), live.ages.size());
    const std::uint64_t span = client.growth_span_ns();
    // One that has stopped was only starting up, unless a limit is what stopped it.
    const bool only_grows =
        streak >= trend_length && span >= least && (youngest <= span || client.refusals() != 0);
    const bool piles_up =
        oldest >= std::max(least, client.age_ns() / 2) && survivors_throughout(live, oldest);
    if (!only_grows && !piles_up) continue;
    const std::string trend =
        only_grows ? concat("has allocated ", streak, " buffers in ", human_age(span),
                            " and released none")
                   : concat("has piled up ", live.ages.size(), " buffers over ", human_age(oldest));
    const auto& [name, bytes] = largest_item(live.bytes_by_name);
    findings.push_back(
        {.kind = "growing",
         .process = client.process(),
         .bytes = client.bytes(),
         .message = concat(trend, ". It holds ", human_size(client.bytes()), ", of which ",
                           human_size(bytes),
                           name.empty() ? " has no name" : " is named " + quote(name))});
  }
  return findings;
}

std::vector<Finding> full_heaps(const Records& records) {
  std::vector<Finding> findings;
  for (const v1::HeapEntry& heap : records.heaps) {
    // Large buffers can be refused long before the last byte is gone.
    if (fullness(heap) < (heap.failures() == 0 ? 0.8 : 0.5)) continue;
    std::map<std::uint32_t, std::uint64_t> by_user;
    std::map<std::uint32_t, std::map<std::int32_t, std::uint64_t>> by_user_and_pid;
    std::map<std::pair<std::uint32_t, std::int32_t>, const v1::Process*> processes;
    std::uint64_t visible = 0;
    std::uint64_t cached = 0;
    for (const v1::BufferEntry& entry : *records.buffers) {
      if (entry.buffer().heap() != heap.name()) continue;
      const v1::Process& owner = entry.owner();
      visible += entry.buffer().capacity();
      if (entry.cached()) cached += entry.buffer().capacity();
      by_user[owner.uid()] += entry.buffer().capacity();
      by_user_and_pid[owner.uid()][owner.pid()] += entry.buffer().capacity();
      processes.try_emplace({owner.uid(), owner.pid()}, &owner);
    }
    Finding finding{.kind = "full", .heap = heap.name()};
    const std::string state =
        concat(heap.name(), ", which is ", decimal(100 * fullness(heap)), "% full");
    if (by_user.empty() || (!records.status.sees_all() && visible < heap.used() / 2)) {
      finding.process.set_name("someone out of sight");
      finding.bytes = heap.used() - visible;
      finding.message = concat("holds ", human_size(finding.bytes), " of ", state,
                               ". Root and operators can see who");
    } else {
      const auto& [uid, user_bytes] = largest_item(by_user);
      const auto& [pid, bytes] = largest_item(by_user_and_pid[uid]);
      finding.process = *processes[{uid, pid}];
      finding.bytes = bytes;
      finding.message =
          concat("holds ", human_size(bytes), " of ", state, ". Its user, ", user_name(uid),
                 ", holds ", human_size(user_bytes), " of the ", human_size(heap.limit()));
    }
    if (cached != 0) {
      finding.message += concat(". Caches have ", human_size(cached), ", and give it up on demand");
    }
    findings.push_back(std::move(finding));
  }
  return findings;
}

}  // namespace tensorheap::cli
