// Parsing TOML to its end. toml++ stops at the first error, so the line at fault is mended or left
// out, and the text is parsed again.
#pragma once

#include <string_view>

#include <toml++/toml.h>

#include "config/errors.hpp"

namespace tensorheap::daemon {

struct ParsedToml {
  /// After an error, it is good only for finding more errors.
  toml::table top;
  /// Whether no line had to be left out.
  bool whole = true;
};

[[nodiscard]] ParsedToml parse_toml(std::string_view text, FileErrors& errors);

}  // namespace tensorheap::daemon
