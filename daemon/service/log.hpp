// The log: to the journal, with fields, where that is our standard error; otherwise as lines.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tensorheap::daemon {

enum class Level { debug, info, warning, error };

/// Names are the journal's: capitals and underscores.
using LogFields = std::vector<std::pair<std::string, std::string>>;

/// "debug", "info", "warning" or "error".
void set_log_level(const std::string& name);
[[nodiscard]] bool logs(Level level);
/// Control characters in the message and the values are escaped.
void log(Level level, const std::string& message, const LogFields& fields = {});

}  // namespace tensorheap::daemon
