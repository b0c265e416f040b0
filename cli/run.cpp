#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "error/fail.hpp"
#include "os/deadline.hpp"
#include "os/runtime_dir.hpp"
#include "support/options.hpp"
#include "support/program.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int exit_cannot_execute = 126;
constexpr int exit_no_such_program = 127;
constexpr int exit_signal_base = 128;

/// Holds back the signals that `run` handles, so that none arrives between two of its steps.
class HeldSignals {
 public:
  HeldSignals() {
    // An ignored SIGCHLD would have the kernel discard the command's exit status.
    std::signal(SIGCHLD, SIG_DFL);
    sigemptyset(&held_);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
      sigaddset(&held_, number);
    }
    sigprocmask(SIG_BLOCK, &held_, &original_);
  }

  void restore() const { sigprocmask(SIG_SETMASK, &original_, nullptr); }

  /// `si_signo` is 0 if none came in time.
  [[nodiscard]] siginfo_t next(Timeout timeout) const {
    const timespec time = to_timespec(timeout);
    siginfo_t info{};
    if (sigtimedwait(&held_, &info, timeout == forever ? nullptr : &time) < 0) return {};
    return info;
  }

 private:
  sigset_t held_{};
  sigset_t original_{};
};

/// A child process. If it still runs when this is destroyed, it is told to end, and waited for.
class ChildProcess {
 public:
  explicit ChildProcess(const HeldSignals& signals) : signals_(signals) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  ~ChildProcess() {
    if (pid_ <= 0 || status()) return;
    kill(pid_, SIGTERM);
    for (const Deadline grace(10s); !status() && !grace.passed();) {
      std::ignore = signals_.next(grace.remaining());
    }
    if (status()) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  /// `prepare` runs in the child. The child gets SIGTERM if this process is killed.
  Result<> start(std::vector<std::string> words, const std::function<void()>& prepare) {
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ < 0) return fail_errno("cannot start ", quote(words[0]));
    if (pid_ > 0) return {};
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent) _exit(exit_failed);
    prepare();
    signals_.restore();
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    execvp(arguments[0], arguments.data());
    const bool missing = errno == ENOENT;
    print_diagnostic(fail_errno("cannot run ", quote(words[0])).value().message);
    _exit(missing ? exit_no_such_program : exit_cannot_execute);
  }

  /// As a shell reports it; nothing while it runs.
  std::optional<int> status() {
    if (int raw = 0; !status_ && waitpid(pid_, &raw, WNOHANG) == pid_) {
      status_ = WIFSIGNALED(raw) ? exit_signal_base + WTERMSIG(raw) : WEXITSTATUS(raw);
    }
    return status_;
  }

  /// Waits for its end, and passes signals on to it meanwhile.
  int supervise() {
    while (!status()) {
      const siginfo_t info = signals_.next(forever);
      // The terminal sends Ctrl-C and Ctrl-\ to the whole process group, so it has those already.
      const bool typed = info.si_code == SI_KERNEL && info.si_signo != SIGHUP;
      if (info.si_signo != 0 && info.si_signo != SIGCHLD && !typed) kill(pid_, info.si_signo);
    }
    return *status_;
  }

 private:
  const HeldSignals& signals_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

Result<fs::path> make_private_dir() {
  for (const char* parent : {std::getenv("XDG_RUNTIME_DIR"), std::getenv("TMPDIR")}) {
    if (parent == nullptr || parent[0] != '/') continue;
    std::string path = concat(parent, "/tensorheap-XXXXXX");
    if (mkdtemp(path.data()) != nullptr) return path;
  }
  std::string path = "/tmp/tensorheap-XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return path;
  return fail_errno("cannot make a directory in /tmp (set TMPDIR, or pass --dir)");
}

pid_t serving_pid(const fs::path& dir) {
  pid_t pid = 0;
  std::ifstream(dir / pid_file_name) >> pid;
  return pid;
}

/// Keeps the daemon from the terminal's Ctrl-C, and from the command's input and output.
void detach_from_terminal() {
  setsid();
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

class Run : public Command {
 public:
  void declare(CLI::App& app) override {
    app.positionals_at_end()
        ->add_option("COMMAND", words_, "The program and its arguments")
        ->required();
    app.add_option("-c,--config", config_, "The daemon's configuration")->type_name("FILE");
    app.add_option("--log-level", log_level_, "What the daemon logs (warning)")
        ->type_name("LEVEL")
        ->transform(one_of({"debug", "info", "warning", "error"}));
  }

  Result<int> run(const Context& context) override {
    const HeldSignals signals;
    std::error_code ignored;
    if (!context.dir.empty()) return run_in(fs::absolute(context.dir, ignored), signals);
    TH_ASSIGN(const fs::path dir, make_private_dir());
    auto status = run_in(dir, signals);
    fs::remove_all(dir, ignored);
    return status;
  }

 private:
  Result<int> run_in(const fs::path& dir, const HeldSignals& signals) {
    const std::string program = find_program("tensorheapd").value_or("tensorheapd");
    std::vector<std::string> words = {program, "--dir", dir, "--log-level", log_level_};
    if (!config_.empty()) words.insert(words.end(), {"--config", config_});
    const pid_t stale = serving_pid(dir);
    ChildProcess server(signals);
    TH_TRY(server.start(words, detach_from_terminal));

    const Deadline deadline(60s);
    for (pid_t pid = stale; pid == stale || pid == 0; pid = serving_pid(dir)) {
      const int number = signals.next(1ms).si_signo;
      if (number != 0 && number != SIGCHLD) return exit_signal_base + number;
      if (server.status() || deadline.passed()) {
        return fail(Code::no_daemon, "the daemon did not start, so the command was not run");
      }
    }

    ChildProcess command(signals);
    TH_TRY(command.start(words_, [&] { setenv("TENSORHEAP_DIR", dir.c_str(), 1); }));
    return command.supervise();
  }

  std::vector<std::string> words_;
  std::string config_;
  std::string log_level_ = "warning";
};

const Registration<Run> run_registration({
    .name = "run",
    .summary = "Run a command with a private daemon",
    .description =
        "The daemon lives for as long as COMMAND does, in a temporary directory that only you can "
        "enter, or in --dir. COMMAND finds it through TENSORHEAP_DIR. Signals are passed on to "
        "COMMAND, and the exit status is its own: 126 or 127 if it cannot be run, and 128 plus the "
        "number of a signal that ended it.",
    .examples = {{"tensorheap run -- python pipeline.py", "Try a program, with no set-up."},
                 {"tensorheap run --config board.toml -- bash", "A shell with its own daemon."}},
});

}  // namespace
}  // namespace tensorheap::cli
