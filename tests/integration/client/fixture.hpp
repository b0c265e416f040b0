#pragma once

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "support/daemon.hpp"

namespace tensorheap::testing {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;

/// For waits that must end well before this.
inline constexpr Timeout patience = 60s;

class WithDaemon : public ::testing::Test {
 protected:
  Daemon daemon;
  Client client = daemon.connect({.name = "first"});
  Client other = daemon.connect({.name = "second"});
};

inline ino_t inode_of(const MemoryHandle& handle) {
  struct stat status{};
  fstat(must(handle.fd()), &status);
  return status.st_ino;
}

template <typename Handle>
int first_byte(const Handle& handle) {
  return std::to_integer<int>(must(handle.read()).data()[0]);
}

template <typename Handle>
void fill(Handle& handle, int value) {
  const WriteView view = must(handle.write());
  std::ranges::fill(view.bytes(), static_cast<std::byte>(value));
}

inline std::uint64_t send_value(Publisher& publisher, int value, const SendOptions& options = {}) {
  OutgoingFrame frame = must(publisher.acquire(patience));
  fill(frame, value);
  return must(frame.send(options));
}

/// The first byte of each frame that is waiting.
inline std::vector<int> drain(Subscriber& subscriber) {
  std::vector<int> values;
  while (const auto frame = subscriber.receive(0s)) values.push_back(first_byte(*frame));
  return values;
}

inline bool readable(int fd, Timeout timeout) {
  pollfd one{fd, POLLIN, 0};
  return poll(&one, 1, static_cast<int>(timeout / 1ms)) > 0;
}

inline std::ptrdiff_t open_fds() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

template <typename T>
std::string message_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

/// Runs `work` in a forked child, whose exit status is what `work` returns.
class Child {
 public:
  template <typename Work>
  explicit Child(Work work) : pid_(fork()) {
    if (pid_ != 0) return;
    try {
      _exit(work());
    } catch (const std::exception& error) {
      std::fprintf(stderr, "in the child: %s\n", error.what());
      _exit(99);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  /// Waits for its exit status, or for minus the signal that ended it.
  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, -1), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

 private:
  pid_t pid_;
};

/// Ends a Child with all that it holds unreleased.
[[noreturn]] inline int die() { _exit(0); }

template <typename Work>
int in_child(Work work) {
  return Child(work).wait();
}

/// For what raises no event to wait on.
template <typename Condition>
bool eventually(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace tensorheap::testing
