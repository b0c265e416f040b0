// Everything through which frames pass, and the sums that several commands show.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/inspector.hpp"

namespace tensorheap::cli {

struct Flows {
  std::vector<v1::StreamEntry> streams;
  std::vector<v1::PatternEntry> patterns;
  std::vector<v1::ServiceEntry> services;
};

[[nodiscard]] Result<Flows> read_flows(Inspector& inspector);

/// The subscribers of one stream that count as one.
struct Group {
  std::string name;
  std::uint32_t uid = 0;
  v1::Policy policy{};
  std::uint32_t members = 0;
  std::uint64_t received = 0;
  std::uint64_t dropped = 0;
};

[[nodiscard]] std::vector<Group> groups_of(const v1::StreamEntry& stream);

/// Sums over a service's present workers and callers.
struct ServiceTotals {
  std::uint64_t answered = 0;
  double rate = 0;
  std::uint64_t pool_bytes = 0;
  std::uint64_t in_flight = 0;
  std::uint64_t lost = 0;
  /// The longest that any worker has had a request that it still has.
  std::uint64_t oldest_held_ns = 0;
};

[[nodiscard]] ServiceTotals totals_of(const v1::ServiceEntry& service);

/// Whether it has callers, and none of them can reach a worker.
[[nodiscard]] bool lacks_worker(const v1::ServiceEntry& service);

/// Since the last frame of any of its publishers. Nothing if none of them tells.
[[nodiscard]] std::optional<std::uint64_t> idle_ns_of(const v1::StreamEntry& stream);

/// The median as people read it, or "-".
[[nodiscard]] std::string median_text(const v1::Quantiles& quantiles);

/// "served", "waiting" or "paused".
[[nodiscard]] const char* state_of(const v1::SubscriberEntry& entry);

}  // namespace tensorheap::cli
