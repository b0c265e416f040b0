#pragma once

#include "common/measure.hpp"

namespace tensorheap::bench {

inline constexpr std::uint64_t small_buffer = 4096;
inline constexpr int allocation_batch = 20;

/// Times a batch of calls to `allocate`, after two that warm caches. What it returns is freed
/// only after the batch, so that no sample pays for another's release.
template <typename Allocate>
void time_allocations(std::vector<std::int64_t>& samples, Allocate allocate) {
  std::vector<decltype(allocate())> held;
  held.reserve(allocation_batch + 2);
  held.push_back(allocate());
  held.push_back(allocate());
  for (int i = 0; i < allocation_batch; ++i) {
    samples.push_back(time_ns([&] { held.push_back(allocate()); }));
  }
}

/// A small buffer, mapped and written to. It comes by RPC if the client's cache is off.
inline Buffer usable_buffer(Client& client) {
  Buffer buffer = must(client.allocate(small_buffer));
  must(buffer.write()).bytes()[0] = std::byte{1};
  return buffer;
}

/// Lets a daemon finish with the last batch's releases before the next batch is timed.
inline void settle() { usleep(2000); }

}  // namespace tensorheap::bench
