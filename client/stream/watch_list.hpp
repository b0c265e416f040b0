#pragma once

#include <poll.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

#include "os/deadline.hpp"

namespace tensorheap::detail {

/// What a waiter must be woken by. A sleeping thread and an event loop get the same list.
struct WatchList {
  struct Source {
    int fd = -1;
    /// Tells it from an earlier file that had the same number. 0 if nothing does.
    std::uint64_t identity = 0;
    short events = POLLIN;

    auto operator<=>(const Source&) const = default;
  };

  void add(int fd, std::uint64_t identity = 0, short events = POLLIN) {
    sources.push_back({fd, identity, events});
  }
  /// For what no descriptor announces.
  void look_again_in(Timeout time) { timer = std::min(timer, time); }
  void clear() {
    sources.clear();
    timer = forever;
  }

  std::vector<Source> sources;
  Timeout timer = forever;
};

/// How soon to try again what failed for want of a descriptor.
inline constexpr Timeout descriptor_retry = std::chrono::milliseconds(50);

}  // namespace tensorheap::detail
