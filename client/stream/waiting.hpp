// The two ways in which publishers and subscribers wait: spinning, and sleeping on descriptors.
#pragma once

#include <atomic>

#include "os/deadline.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap::detail {

/// Paces one wait's spinning.
class Spinner {
 public:
  Spinner(Wait wait, const Deadline& deadline)
      : deadline_(deadline), spins_(wait != Wait::sleep), for_ever_(wait == Wait::spin) {}

  /// False once it is time to sleep instead.
  [[nodiscard]] bool spins() const { return spins_; }

  /// One step. False when the caller should stop to check its deadline and all else.
  bool step() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
    asm volatile("yield");
#endif
    return ++steps_ % 128 != 0 || look_at_clock();
  }

 private:
  bool look_at_clock();

  const Deadline& deadline_;
  bool spins_;
  bool for_ever_;
  std::uint32_t steps_ = 0;
  std::int64_t started_ns_ = 0;
  std::int64_t checked_ns_ = 0;
};

/// One pollable descriptor for everything that an endpoint waits on. It is edge-triggered: clear()
/// it, then look at everything, then sleep. It takes no descriptor until open(). For any thread.
class WakeFd {
 public:
  /// False if it was open already.
  [[nodiscard]] Result<bool> open();
  /// -1 unless it is open.
  [[nodiscard]] int fd() const { return fd_; }

  // These do nothing unless it is open.
  void watch(int source) const;
  void forget(int source) const;
  void ring() const;
  void clear() const;

 private:
  std::atomic<int> fd_ = -1;
  UniqueFd epoll_;
  UniqueFd event_;
};

/// Wakes whoever polls the other end of a link.
void ping(int socket);
/// No Mail begins with a zero byte.
inline constexpr std::string_view ping_packet{"\0", 1};

}  // namespace tensorheap::detail
