#pragma once

#include <cstdint>
#include <string_view>

#include "tensorheap/result.hpp"

namespace tensorheap::planner {

/// Reads "1024", "+1024", "1024.0", "1.024E+03", "1,024", "1 024" and "0x400". The error is the
/// end of a sentence about the text.
[[nodiscard]] Result<std::int64_t> parse_whole_number(std::string_view text);

}  // namespace tensorheap::planner
