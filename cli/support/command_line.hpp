#pragma once

#include <string>
#include <vector>

#include "support/command.hpp"

namespace tensorheap::cli {

/// Sets `options` from `arguments`. Returns false, having set nothing, if they ask for help.
[[nodiscard]] Result<bool> parse_arguments(const Options& options,
                                           std::vector<std::string> arguments);

}  // namespace tensorheap::cli
