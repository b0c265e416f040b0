// From the configuration file and what the last daemon left, to a ledger that is ready to serve.
#pragma once

#include "persistence/archive.hpp"
#include "process/options.hpp"

namespace tensorheap::daemon {

struct Settings {
  Config config;
  std::string text;
};

/// The defaults, if `file` is empty.
[[nodiscard]] Result<Settings> read_settings(const std::string& file);

struct Started {
  std::unique_ptr<Ledger> ledger;
  std::unique_ptr<Archive> archive;
  /// Why the last daemon's configuration is in force, and not the file's.
  std::string config_error;
};

/// `inherited` is without the listening sockets.
[[nodiscard]] Result<Started> start_up(const Options& options, NamedFds inherited);

}  // namespace tensorheap::daemon
