// Round trips between two pinned processes, by each route in turn.
#pragma once

#include <functional>
#include <vector>

#include "common/measure.hpp"
#include "handoff/contestant.hpp"

namespace tensorheap::bench {

struct Entry {
  Route route;
  std::unique_ptr<Contestant> contestant;
};

/// Both sides build the same list and walk it in step, so they need no other coordination.
using Entries = std::vector<Entry>;

/// For the caller, the time of half of each round trip.
Samples take_turns(const Entries& entries);

/// What each process does. `shared` is two zeroed pages that both map.
using Part = std::function<Samples(Side side, std::byte* shared)>;
inline constexpr std::size_t shared_page = 4096;

/// Runs `part` in this process as the caller, and in a child as the echo, and prints their samples.
/// Both return from it, with an exit status.
int run_both_sides(const Part& part);

}  // namespace tensorheap::bench
