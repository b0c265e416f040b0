#pragma once

#include "os/deadline.hpp"
#include "tensorheap/subscriber.hpp"

namespace tensorheap::detail {

inline void pause_core() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
  asm volatile("yield");
#endif
}

/// Paces one wait's spinning.
class Spinner {
 public:
  Spinner(Wait wait, const Deadline& deadline)
      : deadline_(deadline), spins_(wait != Wait::sleep), for_ever_(wait == Wait::spin) {}

  /// False once it is time to sleep instead.
  [[nodiscard]] bool spins() const { return spins_; }

  /// One step. False when the caller should stop to check its deadline and all else.
  bool step() {
    pause_core();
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

}  // namespace tensorheap::detail
