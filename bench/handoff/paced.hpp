// Frames at a camera's rate, so that each finds its receiver asleep and the caches cold.
#pragma once

#include "handoff/rounds.hpp"

namespace tensorheap::bench {

/// The caller sends and the echo receives. Gives each frame's time from before the send until it
/// has been read, and each side's CPU time for a frame. `line` is a cache line that both map.
Samples pace_frames(const Entries& entries, void* line, pid_t daemon);

}  // namespace tensorheap::bench
