#include "support/daemon.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <vector>

#include "os/deadline.hpp"

namespace tensorheap::testing {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

Daemon::Daemon(const std::string& config) : dir_(fs::temp_directory_path() / "tensorheap-XXXXXX") {
  if (mkdtemp(dir_.data()) == nullptr) throw std::runtime_error("cannot make a directory");
  std::ofstream(dir_ + "/config.toml") << config;
  std::vector<std::string> words = {
      fs::read_symlink("/proc/self/exe").parent_path() / DAEMON_FROM_TEST, "--dir", dir_,
      "--config", dir_ + "/config.toml"};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  if (posix_spawn(&parent_, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
    throw std::runtime_error("cannot start " + words[0]);
  }
  wait_for_server(0);
}

Daemon::~Daemon() {
  kill(parent_, SIGTERM);
  waitpid(parent_, nullptr, 0);
  fs::remove_all(dir_);
}

pid_t Daemon::pid() const {
  pid_t pid = 0;
  std::ifstream(dir_ + "/tensorheapd.pid") >> pid;
  return pid;
}

Client Daemon::connect(ClientOptions options) const {
  options.dir = dir_;
  options.timeout = 30s;
  return must(tensorheap::connect(options));
}

pid_t Daemon::signal_server(int number) const {
  const pid_t server = pid();
  if (server <= 0) throw std::runtime_error("no daemon is serving");
  kill(server, number);
  return server;
}

void Daemon::stop() const {
  const pid_t server = signal_server(SIGSTOP);
  const auto stopped = [](const fs::directory_entry& thread) {
    std::string stat;
    std::getline(std::ifstream(thread.path() / "stat"), stat);
    return stat.find(") T ") != std::string::npos;
  };
  const fs::path threads = fs::path("/proc") / std::to_string(server) / "task";
  const Deadline deadline(60s);
  while (!std::ranges::all_of(fs::directory_iterator(threads), stopped)) must(deadline.pause(1ms));
}

void Daemon::crash() const { wait_for_server(signal_server(SIGKILL)); }

void Daemon::wait_for_server(pid_t previous) const {
  const Deadline deadline(60s);
  while (pid() == 0 || pid() == previous) must(deadline.pause(2ms));
}

}  // namespace tensorheap::testing
