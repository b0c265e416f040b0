#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "heaps/heap.hpp"

namespace tensorheap::heaps {

struct Reserve {
  std::uint64_t size = 0;
  std::uint32_t count = 0;
  bool operator==(const Reserve&) const = default;
};

/// What the configuration knows of a heap that the kernel does not tell.
struct Description {
  std::optional<bool> contiguous;
  std::optional<bool> below_4gib;
  std::optional<bool> cached;
  std::optional<int> cost;
  bool enabled = true;
  std::vector<Reserve> reserves;
  /// False turns them off, for a heap that gives them.
  bool huge_pages = true;
  bool operator==(const Description&) const = default;
};

/// Every heap of this machine, unusable ones included. `host` comes first.
[[nodiscard]] std::vector<std::unique_ptr<Heap>> discover(
    const std::map<std::string, Description>& descriptions);

}  // namespace tensorheap::heaps
