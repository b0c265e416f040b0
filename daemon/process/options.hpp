#pragma once

#include <string>

namespace tensorheap::daemon {

/// The paths are absolute.
struct Options {
  std::string dir;
  /// Empty: the defaults.
  std::string config_file;
  /// Empty: as the configuration says.
  std::string log_level;
};

/// With this status, the serving process asks to be started again from its program file.
inline constexpr int exit_for_upgrade = 75;

/// Serves until a signal ends the process. It returns only if it cannot start.
[[nodiscard]] int serve(const Options& options);

/// Stands in for systemd: keeps an fd store, runs this program with `options` to serve, and
/// starts it again when it dies. Returns the exit status.
[[nodiscard]] int supervise(const Options& options, const char* program_name);

}  // namespace tensorheap::daemon
