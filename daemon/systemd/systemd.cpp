#include "systemd/systemd.hpp"

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-daemon.h>
#include <systemd/sd-journal.h>

#include <cstdlib>

#include "error/fail.hpp"

namespace tensorheap::daemon::systemd {

bool listens() { return std::getenv("NOTIFY_SOCKET") != nullptr; }

NamedFds take_fds() {
  NamedFds fds;
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(0, &names);
  for (int index = 0; index < count; ++index) {
    fds[names[index]] = UniqueFd(SD_LISTEN_FDS_START + index);
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
  return fds;
}

Result<> notify(const std::string& state, int fd) {
  const int result = sd_pid_notify_with_fds(0, 0, state.c_str(), &fd, fd < 0 ? 0 : 1);
  return result >= 0 ? Result<>() : fail_with_errno(-result, "cannot reach systemd");
}

std::chrono::microseconds watchdog_period() {
  std::uint64_t period = 0;
  return std::chrono::microseconds(sd_watchdog_enabled(0, &period) > 0 ? period : 0);
}

bool write_to_journal(const std::vector<std::string>& fields) {
  std::vector<iovec> parts;
  parts.reserve(fields.size());
  for (const std::string& field : fields) {
    parts.push_back({const_cast<char*>(field.data()), field.size()});
  }
  return sd_journal_sendv(parts.data(), static_cast<int>(parts.size())) >= 0;
}

}  // namespace tensorheap::daemon::systemd
