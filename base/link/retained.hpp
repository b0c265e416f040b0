// What a link shows of the retained frames that its subscriber had from the daemon. An idle
// publisher meets the link late, or never, and until then knows nothing of those loans.
#pragma once

#include <algorithm>
#include <span>

#include "link/abi.hpp"

namespace tensorheap {

/// How many of the first positions of the queue are such frames.
[[nodiscard]] inline std::uint32_t retained_from_daemon(const abi::Link& link) {
  const std::uint64_t word = link.retained;
  return word == abi::by_publisher ? 0 : std::min<std::uint32_t>(word & 0xff, abi::max_retain);
}

/// Whether the subscriber has released any of them with a fence.
[[nodiscard]] inline bool returned_retained_with_fence(const abi::Link& link) {
  return std::ranges::any_of(std::span(link.returns).first(retained_from_daemon(link)),
                             [](const auto& word) { return (word & abi::return_fenced) != 0; });
}

}  // namespace tensorheap
