#pragma once

#include <sys/types.h>

#include <stdexcept>
#include <string>

#include "tensorheap/tensorheap.hpp"

namespace tensorheap::testing {

/// The value of `result`. An error throws, which fails the test with its message.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <typename T>
Code code_of(const Result<T>& result) {
  return result ? Code::ok : result.error().code;
}

/// A real tensorheapd in a directory of its own.
class Daemon {
 public:
  /// `config` is TOML text.
  explicit Daemon(const std::string& config = {});
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon();

  [[nodiscard]] const std::string& dir() const { return dir_; }
  /// The process that serves, or 0.
  [[nodiscard]] pid_t pid() const;
  [[nodiscard]] Client connect(ClientOptions options = {}) const;
  /// Sends SIGSTOP to the serving process, and waits until none of its threads runs.
  void stop() const;
  /// Kills the serving process, and waits until its parent has started the next.
  void crash() const;

 private:
  /// Returns the pid that it was sent to.
  [[nodiscard]] pid_t signal_server(int number) const;
  void wait_for_server(pid_t previous) const;
  std::string dir_;
  pid_t parent_ = 0;
};

}  // namespace tensorheap::testing
