#include <getopt.h>

#include <array>
#include <cstdio>
#include <set>

#include "config/file.hpp"
#include "os/runtime_dir.hpp"
#include "process/home.hpp"
#include "process/options.hpp"
#include "process/surroundings.hpp"
#include "service/log.hpp"
#include "text/text.hpp"

namespace {

using namespace tensorheap::daemon;

constexpr const char* usage = R"(usage: tensorheapd [--dir DIR] [--config FILE] [--log-level LEVEL]
       tensorheapd --check FILE

Owns this machine's heaps, and hands out buffers and streams. It runs in the foreground.

  --dir DIR          where the sockets go. Default: $TENSORHEAP_DIR, else /run/tensorheap, else
                     $XDG_RUNTIME_DIR/tensorheap
  --config FILE      a TOML file of heaps, devices, quotas and access rules. None is needed
  --log-level LEVEL  debug, info, warning or error
  --check FILE       report every error of a configuration, and start nothing
  --version, --help

SIGHUP reloads the configuration. SIGUSR2 restarts from the program's file, keeping every buffer
and client. SIGTERM stops it.
)";

constexpr int exit_for_usage = 2;

int complain(const std::string& problem) {
  std::fprintf(stderr, "tensorheapd: %s. See --help\n", problem.c_str());
  return exit_for_usage;
}

int check(const std::string& file) {
  const auto text = read_config_file(file);
  const std::vector<std::string> errors =
      text ? config_errors(*text, file) : std::vector{text.error().message};
  for (const std::string& error : errors) std::fprintf(stderr, "%s\n", error.c_str());
  if (!errors.empty()) return 1;
  std::printf("%s: no errors\n", tensorheap::printable(file).c_str());
  return 0;
}

}  // namespace

int main(int count, char** arguments) {
  const std::array<option, 8> known = {{{"dir", required_argument, nullptr, 'd'},
                                        {"config", required_argument, nullptr, 'c'},
                                        // It was short for --config before there was --check.
                                        {"c", required_argument, nullptr, 'c'},
                                        {"check", required_argument, nullptr, 'k'},
                                        {"log-level", required_argument, nullptr, 'l'},
                                        {"version", no_argument, nullptr, 'v'},
                                        {"help", no_argument, nullptr, 'h'}}};
  Options options;
  std::vector<std::string> to_check;
  for (int flag = 0; (flag = getopt_long(count, arguments, "h", known.data(), nullptr)) != -1;) {
    if (flag == 'd') options.dir = optarg;
    if (flag == 'c') options.config_file = tensorheap::absolute_path(optarg);
    if (flag == 'k') to_check.emplace_back(optarg);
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
  if (to_check.size() + (options.config_file.empty() ? 0 : 1) > 1) {
    return complain("--check takes one file, in place of --config");
  }
  if (!to_check.empty()) return check(to_check[0]);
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
