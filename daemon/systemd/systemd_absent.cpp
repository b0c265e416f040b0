#include "systemd/systemd.hpp"

namespace tensorheap::daemon::systemd {

bool listens() { return false; }
NamedFds take_fds() { return {}; }
Result<> notify(const std::string& /*state*/, int /*fd*/) { return {}; }
std::chrono::microseconds watchdog_period() { return {}; }
bool write_to_journal(const std::vector<std::string>& /*fields*/) { return false; }

}  // namespace tensorheap::daemon::systemd
