// The fd store and the restarts, where there is no systemd. It is kept small, since its own death
// is the one that loses the state.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "os/unix_socket.hpp"
#include "process/home.hpp"
#include "process/options.hpp"
#include "service/log.hpp"

namespace tensorheap::daemon {
namespace {

using namespace std::chrono_literals;

class Parent {
 public:
  Parent(NamedFds fds, std::vector<std::string> arguments)
      : fds_(std::move(fds)), arguments_(std::move(arguments)) {
    // By name, so that an upgrade runs the file that has taken this one's place.
    std::error_code unknown;
    program_ = std::filesystem::read_symlink("/proc/self/exe", unknown);
    if (unknown) program_ = arguments_[0];
  }

  Result<int> run() {
    sigset_t handled;
    sigemptyset(&handled);
    for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGUSR2})
      sigaddset(&handled, number);
    sigprocmask(SIG_BLOCK, &handled, nullptr);
    signals_.reset(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
    TH_ASSIGN(std::tie(messages_, fds_[parent_fd_name]), packet_pair());

    for (bool has_served = false;; has_served = true) {
      TH_TRY(start_server());
      const int status = wait_for_server();
      const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
      if (stopping_ || code == 0) return 0;
      if (!ready_ && !has_served && code > 0) return code;
      if (code != exit_for_upgrade) {
        log(Level::warning, concat("the serving process ",
                                   code < 0 ? concat("died of signal ", WTERMSIG(status), " (",
                                                     strsignal(WTERMSIG(status)), ")")
                                            : concat("exited with status ", code),
                                   "; starting it again"));
      }
      // One that cannot start at all will not do better at once.
      if (!ready_ && WTERMSIG(status) != SIGKILL) std::ignore = Deadline(1s).poll(signals_.get());
    }
  }

 private:
  Result<> start_server() {
    const pid_t parent = getpid();
    ready_ = false;
    server_ = fork();
    if (server_ < 0) return fail_errno("cannot start the serving process");
    if (server_ > 0) return {};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) {
      pass_fds();
      std::vector<char*> words(arguments_.size() + 1);
      std::ranges::transform(arguments_, words.begin(), [](auto& word) { return word.data(); });
      execvp(program_.c_str(), words.data());
      perror(program_.c_str());
    }
    _exit(1);
  }

  /// In the child: moves the descriptors to 3 and up, and names them as systemd would.
  void pass_fds() {
    std::map<int, const std::string*> ascending;
    for (const auto& [name, fd] : fds_) ascending[fd.get()] = &name;
    std::vector<std::string> parts(1);
    int next = 3;
    // In this order, none lands on one that has yet to move.
    for (const auto& [fd, name] : ascending) {
      dup2(fd, next);
      fcntl(next++, F_SETFD, 0);
      if (parts.back().size() > 100'000) parts.emplace_back();
      parts.back() += parts.back().empty() ? *name : ':' + *name;
    }
    int part = 0;
    for (const std::string& names : parts)
      setenv(fd_names_variable(part++).c_str(), names.c_str(), 1);
    unsetenv(fd_names_variable(part).c_str());
    setenv("LISTEN_FDS", concat(fds_.size()).c_str(), 1);
    setenv("LISTEN_PID", concat(getpid()).c_str(), 1);
  }

  int wait_for_server() {
    while (true) {
      std::array<pollfd, 2> watched = {{{signals_.get(), POLLIN}, {messages_.get(), POLLIN}}};
      poll(watched.data(), watched.size(), -1);
      // Meanwhile messages gather, and the server need not wake us for each.
      if (read_messages() < 64) poll(watched.data(), 1, 2);
      signalfd_siginfo signal{};
      while (read(signals_.get(), &signal, sizeof signal) > 0) {
        const auto number = static_cast<int>(signal.ssi_signo);
        stopping_ = stopping_ || number == SIGTERM || number == SIGINT;
        if (number != SIGCHLD) kill(server_, stopping_ ? SIGKILL : number);
      }
      int status = 0;
      // Any child: as a container's first process, this one inherits orphans.
      for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (ended != server_) continue;
        read_messages();
        return status;
      }
    }
  }

  int read_messages() {
    for (int count = 0;; ++count) {
      auto packet = receive_packet(messages_.get(), 4096);
      if (packet && !*packet) return count;
      if (packet) {
        obey(**packet);
      } else {
        log(Level::error, "the fd store has lost a message: " + packet.error().message);
        discard_packet(messages_.get());
      }
    }
  }

  /// Any other descriptor is closed, which is what a BARRIER waits for.
  void obey(Packet& packet) {
    const std::string& text = packet.bytes;
    const std::string name = text.substr(text.rfind('=') + 1);
    if (text.starts_with("READY=1")) ready_ = true;
    if (text.starts_with("FDSTOREREMOVE=1")) fds_.erase(name);
    if (text.starts_with("FDSTORE=1") && !packet.fds.empty()) fds_[name] = std::move(packet.fds[0]);
  }

  NamedFds fds_;
  std::vector<std::string> arguments_;
  std::string program_;
  UniqueFd signals_;
  UniqueFd messages_;
  pid_t server_ = 0;
  bool ready_ = false;
  bool stopping_ = false;
};

/// The serving process gets the paths as they were understood at the start, and not as typed.
std::vector<std::string> server_arguments(const Options& options, const char* program_name) {
  std::vector<std::string> words = {program_name, "--dir", options.dir};
  if (!options.config_file.empty()) words.insert(words.end(), {"--config", options.config_file});
  if (!options.log_level.empty()) words.insert(words.end(), {"--log-level", options.log_level});
  return words;
}

}  // namespace

int supervise(const Options& options, const char* program_name) {
  NamedFds listeners;
  const auto claim = RuntimeDirClaim::make(options.dir, listeners);
  const Result<int> status =
      claim ? Parent(std::move(listeners), server_arguments(options, program_name)).run()
            : Failure(claim.error());
  if (claim) claim->clean_up();
  if (!status) log(Level::error, status.error().message);
  return status.value_or(1);
}

}  // namespace tensorheap::daemon
