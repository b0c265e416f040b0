#pragma once

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include "support/daemon.hpp"

namespace tensorheap::testing {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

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

/// Runs `work` in a forked child, and gives its exit status.
template <typename Work>
int in_child(Work work) {
  const pid_t child = fork();
  if (child == 0) _exit(work());
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace tensorheap::testing
