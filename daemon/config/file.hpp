// A configuration as a file: its text, and all that is wrong with it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/result.hpp"

namespace tensorheap::daemon {

/// It stops reading once the text is too long for a configuration.
[[nodiscard]] Result<std::string> read_config_file(const std::string& file);

/// Every error, from the top of the file, each on one printable line. parse_config() accepts the
/// text exactly when there is none.
[[nodiscard]] std::vector<std::string> config_errors(std::string_view text,
                                                     const std::string& file);

}  // namespace tensorheap::daemon
