// What the daemon asks of libsystemd. A build without it never finds itself to be a service.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::daemon {

using NamedFds = std::map<std::string, UniqueFd>;

namespace systemd {

/// Whether someone waits for this process's notifications.
[[nodiscard]] bool listens();
/// Its sockets, and what the last daemon stored. Call it once.
[[nodiscard]] NamedFds take_fds();
/// `fd` may be -1.
[[nodiscard]] Result<> notify(const std::string& state, int fd);
/// Zero if there is no watchdog.
[[nodiscard]] std::chrono::microseconds watchdog_period();
/// Each field is "NAME=value". False if the journal did not take them.
[[nodiscard]] bool write_to_journal(const std::vector<std::string>& fields);

}  // namespace systemd
}  // namespace tensorheap::daemon
