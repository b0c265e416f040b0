#include "service/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include <array>

#include "systemd/systemd.hpp"
#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

constexpr std::array spdlog_levels = {spdlog::level::debug, spdlog::level::info,
                                      spdlog::level::warn, spdlog::level::err};
constexpr std::array priorities = {LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};

spdlog::logger& logger() {
  static spdlog::logger lines("tensorheapd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return lines;
}

bool stderr_is_journal() {
  struct stat status{};
  const char* stream = std::getenv("JOURNAL_STREAM");
  return stream != nullptr && fstat(STDERR_FILENO, &status) == 0 &&
         stream == concat(status.st_dev, ':', status.st_ino);
}

}  // namespace

void set_log_level(const std::string& name) { logger().set_level(spdlog::level::from_str(name)); }

bool logs(Level level) { return logger().should_log(spdlog_levels.at(static_cast<int>(level))); }

void log(Level level, const std::string& message, const LogFields& fields) {
  if (!logs(level)) return;
  static const bool journal = stderr_is_journal();
  const auto index = static_cast<std::size_t>(level);
  const std::string text = printable(message);
  // spdlog's own journal sink cannot add fields.
  if (journal) {
    std::vector<std::string> entry = {"MESSAGE=" + text, concat("PRIORITY=", priorities.at(index)),
                                      "SYSLOG_IDENTIFIER=tensorheapd"};
    for (const auto& [name, value] : fields) entry.push_back(concat(name, '=', printable(value)));
    if (systemd::write_to_journal(entry)) return;
  }
  logger().log(spdlog_levels.at(index), spdlog::string_view_t(text));
}

}  // namespace tensorheap::daemon
