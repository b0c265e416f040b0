// One publisher and many subscribers. The caller has the first, and the echo all the others.
#pragma once

#include "common/measure.hpp"
#include "handoff/contestant.hpp"

namespace tensorheap::bench {

/// The caller only sends. The echo only receives, once on each subscriber.
std::unique_ptr<Contestant> iceoryx_fan(const Route& route, std::size_t subscribers);

/// Times each send, and how long it is until all have read. `line` is as for cache_line_floor().
Samples fan_out(Client& client, Side side, void* line, int cpu);

}  // namespace tensorheap::bench
