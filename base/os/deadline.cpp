#include "os/deadline.hpp"

#include <algorithm>

#include "error/fail.hpp"

namespace tensorheap {

using namespace std::chrono_literals;

timespec to_timespec(Timeout time) {
  const std::int64_t count = std::max<std::int64_t>(time.count(), 0);
  return {static_cast<time_t>(count / 1'000'000'000), static_cast<long>(count % 1'000'000'000)};
}

std::string human_time(Timeout time) {
  const std::int64_t milliseconds = std::max<std::int64_t>(time / 1ms, 0);
  if (milliseconds < 1000) return concat(milliseconds, " ms");
  return concat(milliseconds / 1000, '.', milliseconds % 1000 / 100, " s");
}

Deadline::Deadline(Timeout timeout, const KeepWaiting* keep_waiting)
    : timeout_(std::max(timeout, Timeout::zero())),
      start_(timeout == forever || timeout <= Timeout::zero() ? 0 : monotonic_ns()),
      keep_waiting_(keep_waiting != nullptr && *keep_waiting ? keep_waiting : nullptr) {}

Timeout Deadline::remaining() const {
  if (timeout_ == forever || timeout_ == Timeout::zero()) return timeout_;
  return std::max(timeout_ - Timeout(monotonic_ns() - start_), Timeout::zero());
}

Timeout Deadline::nap() const {
  return std::min<Timeout>(remaining(), keep_waiting_ != nullptr ? Timeout(100ms) : Timeout(1h));
}

Result<> Deadline::check() const {
  if (passed()) return fail(Code::timeout, "timed out after ", human_time(timeout_));
  if (keep_waiting_ != nullptr && !(*keep_waiting_)()) {
    return fail(Code::interrupted, "the wait was interrupted");
  }
  return {};
}

Result<> Deadline::poll(std::span<pollfd> fds) const {
  while (true) {
    const timespec time = to_timespec(nap());
    const int ready = ppoll(fds.data(), fds.size(), &time, nullptr);
    if (ready > 0) return {};
    if (ready < 0 && errno != EINTR) return fail_errno("cannot wait");
    TH_TRY(check());
  }
}

Result<> Deadline::poll(int fd, short events) const {
  pollfd one{fd, events, 0};
  return poll({&one, 1});
}

Result<> Deadline::pause(Timeout time) const {
  TH_TRY(check());
  const timespec span = to_timespec(std::min(time, nap()));
  nanosleep(&span, nullptr);
  return {};
}

}  // namespace tensorheap
