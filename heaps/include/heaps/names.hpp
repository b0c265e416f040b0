// What a heap's name alone tells, whether or not this machine has such a heap.
#pragma once

#include <string_view>

#include "tensorheap/result.hpp"

namespace tensorheap::heaps {

/// An error lists the names that heaps can have.
[[nodiscard]] Result<> check_name(std::string_view name);

/// An error lists the heaps that can have reserves.
[[nodiscard]] Result<> check_takes_reserves(std::string_view name);

}  // namespace tensorheap::heaps
