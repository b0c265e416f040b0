#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tensorheap::daemon {

/// Whether it has a space or a quote from a word processor, which looks right and is not TOML.
[[nodiscard]] bool has_typographic_marks(std::string_view line);

/// A line that is not TOML, with the habits of INI, YAML and Python taken out. It is a guess, to be
/// shown to the user and never acted on. `is_value` tells whether a text is a TOML value already.
[[nodiscard]] std::string mend_line(std::string_view line,
                                    const std::function<bool(std::string_view)>& is_value);

}  // namespace tensorheap::daemon
