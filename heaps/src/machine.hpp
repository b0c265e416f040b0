// What /dev, /proc and /sys say.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::heaps {

/// The names in `directory` that start with `prefix`, sorted.
[[nodiscard]] std::vector<std::string> list_nodes(const std::string& directory,
                                                  std::string_view prefix = {});

/// An error names the node, its mode and the fix.
[[nodiscard]] Result<UniqueFd> open_node(const std::string& path, int access);

/// The number after `label` on the first line of `file` that starts with it.
[[nodiscard]] std::optional<std::uint64_t> read_number(const std::string& file,
                                                       std::string_view label = {});

}  // namespace tensorheap::heaps
