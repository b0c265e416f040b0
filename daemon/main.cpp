#include <getopt.h>

#include <array>
#include <cstdio>
#include <set>

#include "os/runtime_dir.hpp"
#include "process/home.hpp"
#include "process/options.hpp"
#include "process/surroundings.hpp"
#include "service/log.hpp"
#include "text/text.hpp"

namespace {

using namespace tensorheap::daemon;

constexpr const char* usage = R"(usage: tensorheapd [--dir DIR] [--config FILE] [--log-level LEVEL]

Owns this machine's heaps, and hands out buffers and streams. It runs in the foreground.

  --dir DIR          where the sockets go. Default: $TENSORHEAP_DIR, else /run/tensorheap, else
                     $XDG_RUNTIME_DIR/tensorheap
  --config FILE      a TOML file of heaps, devices, quotas and access rules. None is needed
  --log-level LEVEL  debug, info, warning or error
  --version, --help

SIGHUP reloads the configuration. SIGUSR2 restarts from the program's file, keeping every buffer
and client. SIGTERM stops it.
)";

constexpr int exit_for_usage = 2;

int complain(const std::string& problem) {
  std::fprintf(stderr, "tensorheapd: %s. See --help\n", problem.c_str());
  return exit_for_usage;
}

}  // namespace

int main(int count, char** arguments) {
  const std::array<option, 6> known = {{{"dir", required_argument, nullptr, 'd'},
                                        {"config", required_argument, nullptr, 'c'},
                                        {"log-level", required_argument, nullptr, 'l'},
                                        {"version", no_argument, nullptr, 'v'},
                                        {"help", no_argument, nullptr, 'h'}}};
  Options options;
  for (int flag = 0; (flag = getopt_long(count, arguments, "h", known.data(), nullptr)) != -1;) {
    if (flag == 'd') options.dir = optarg;
    if (flag == 'c') options.config_file = tensorheap::absolute_path(optarg);
    if (flag == 'l') options.log_level = tensorheap::to_lower(optarg);
    if (flag == '?') return complain("bad option");
    if (flag == 'h' || flag == 'v') {
      std::fputs(flag == 'h' ? usage : "tensorheapd " TENSORHEAP_VERSION "\n", stdout);
      return 0;
    }
  }
  if (optind < count) return complain("unexpected " + tensorheap::quote(arguments[optind]));
  if (!std::set<std::string>{"", "debug", "info", "warning", "error"}.contains(options.log_level)) {
    return complain("unknown log level " + tensorheap::quote(options.log_level));
  }
  if (!options.log_level.empty()) set_log_level(options.log_level);

  prepare_process();
  const auto dir = choose_runtime_dir(options.dir);
  if (!dir) {
    log(Level::error, dir.error().message);
    return 1;
  }
  options.dir = *dir;
  return is_supervised() ? serve(options) : supervise(options, arguments[0]);
}
