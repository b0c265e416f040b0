#pragma once

#include "handoff/rounds.hpp"

namespace tensorheap::bench {

/// What a call lends to the worker.
enum class Lent { buffer, frame };

/// By `call`, or in two steps, by `submit` and `result`.
enum class Calling { whole, in_steps };

/// The caller makes a call, and the echo is the worker. A reply has 64 bytes.
std::unique_ptr<Contestant> service_pair(const std::string& dir, const Route& route,
                                         const Layout& request, Lent lent, Calling calling);

/// Each side publishes `streams` streams, sends on one, and subscribes to all of the other side's.
std::unique_ptr<Contestant> pattern_pair(const std::string& dir, const Route& route, int streams);

inline constexpr int counted_trips = 10'000;

/// How often malloc runs in `counted_trips` calls by each route. Each such stretch lies between two
/// calls to write(-1), for strace. This thread plays both sides in turn, so neither waits: one that
/// has spun for 30 us yields the core, and under strace that makes the other wait as long.
Samples count_mallocs(const Entries& callers, const Entries& workers);

}  // namespace tensorheap::bench
