#pragma once

#include <poll.h>

#include <cstdint>
#include <ctime>
#include <functional>
#include <span>
#include <string>

#include "tensorheap/result.hpp"
#include "tensorheap/timeout.hpp"

namespace tensorheap {

inline std::int64_t read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * std::int64_t{1'000'000'000} + now.tv_nsec;
}
inline std::int64_t monotonic_ns() { return read_clock(CLOCK_MONOTONIC); }
/// Good to a few milliseconds, and several times cheaper.
inline std::int64_t coarse_ns() { return read_clock(CLOCK_MONOTONIC_COARSE); }

[[nodiscard]] timespec to_timespec(Timeout time);

/// "250 ms", "1.5 s".
[[nodiscard]] std::string human_time(Timeout time);

/// Asked between naps; false ends the wait.
using KeepWaiting = std::function<bool()>;

/// When a wait ends.
class Deadline {
 public:
  /// `keep_waiting` is borrowed, and may be null or empty.
  explicit Deadline(Timeout timeout, const KeepWaiting* keep_waiting = nullptr);

  [[nodiscard]] Timeout timeout() const { return timeout_; }
  [[nodiscard]] Timeout remaining() const;
  [[nodiscard]] bool passed() const { return remaining() <= Timeout::zero(); }
  /// How long to sleep before check() is due again.
  [[nodiscard]] Timeout nap() const;
  /// Code::timeout once the time is up, and Code::interrupted if `keep_waiting` says so.
  [[nodiscard]] Result<> check() const;

  /// Waits until one of `fds` is ready.
  [[nodiscard]] Result<> poll(std::span<pollfd> fds) const;
  [[nodiscard]] Result<> poll(int fd, short events = POLLIN) const;
  /// Sleeps for up to `time`, after a check().
  [[nodiscard]] Result<> pause(Timeout time) const;

 private:
  Timeout timeout_;
  std::int64_t start_;
  const KeepWaiting* keep_waiting_;
};

}  // namespace tensorheap
