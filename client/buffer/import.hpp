#pragma once

#include <span>

#include "memory/memory.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::detail {

/// Checks the fds that a user wants to import, and gives copies of them. With an fd for each plane,
/// the offsets in `layout` are changed to count from the start of the first fd.
[[nodiscard]] Result<std::vector<UniqueFd>> prepare_import(std::span<const int> fds,
                                                           Layout& layout);

}  // namespace tensorheap::detail
