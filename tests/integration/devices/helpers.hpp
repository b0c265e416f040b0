#pragma once

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "memory/memory.hpp"
#include "os/deadline.hpp"
#include "support/daemon.hpp"
#include "text/text.hpp"

namespace tensorheap::testing {

/// For what should happen at once, on a machine that may be emulated and busy.
inline constexpr Timeout patience = std::chrono::seconds(60);
/// For what should not happen.
inline constexpr Timeout a_moment = std::chrono::milliseconds(50);

template <typename T>
std::string message_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

inline ino_t inode_of(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return status.st_ino;
}

inline ino_t inode_of(const MemoryHandle& buffer) { return inode_of(must(buffer.fd())); }

void fill_with(auto& buffer, int value) {
  const WriteView view = must(buffer.write());
  std::memset(view.data(), value, view.size());
}

int last_byte(const auto& buffer) { return static_cast<int>(must(buffer.read()).bytes().back()); }

inline void send_filled(Publisher& publisher, int value, const SendOptions& options = {}) {
  OutgoingFrame frame = must(publisher.acquire(patience));
  fill_with(frame, value);
  must(frame.send(options));
}

/// For what raises no event to wait on.
inline bool eventually(const std::function<bool()>& condition) {
  for (const Deadline deadline(patience); !condition();) {
    if (!deadline.pause(std::chrono::milliseconds(5))) return false;
  }
  return true;
}

inline bool is_mapped_here(ino_t inode) {
  std::ostringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  for (const char* kind : {"/dmabuf:", "/memfd:"}) {
    std::istringstream lines(maps.str());
    for (std::string line; std::getline(lines, line);) {
      if (line.find(kind) != line.npos && line.find(concat(' ', inode, ' ')) != line.npos)
        return true;
    }
  }
  return false;
}

/// Runs `body` in a forked process, whose failed expectations make passed() false.
class OtherProcess {
 public:
  explicit OtherProcess(const std::function<void()>& body) {
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ != 0) return;
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  OtherProcess(const OtherProcess&) = delete;
  OtherProcess& operator=(const OtherProcess&) = delete;

  ~OtherProcess() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }

  /// Waits for its end. -1 if a signal ended it.
  int exit_status() {
    int status = -1;
    waitpid(std::exchange(pid_, -1), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  [[nodiscard]] bool passed() { return exit_status() == 0; }

 private:
  pid_t pid_ = -1;
};

}  // namespace tensorheap::testing
