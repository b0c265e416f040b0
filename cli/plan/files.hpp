#pragma once

#include <string>
#include <string_view>

#include "tensorheap/result.hpp"

namespace tensorheap::cli {

/// All of a file of up to 4 GiB. "-" is standard input.
[[nodiscard]] Result<std::string> read_whole_file(const std::string& path);

/// Replaces a regular file in one step, so that a failure leaves the old one whole. Anything else,
/// such as a pipe, is written to.
[[nodiscard]] Result<> replace_file(const std::string& path, std::string_view contents);

}  // namespace tensorheap::cli
