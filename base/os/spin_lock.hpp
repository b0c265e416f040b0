#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace tensorheap::detail {

/// For sections that nearly always last a few nanoseconds. It costs one atomic instruction, where a
/// mutex costs two.
class SpinLock {
 public:
  bool try_lock() {
#if __has_include(<sys/single_threaded.h>)
    // As glibc's own locks do, until the process has had a second thread.
    if (__libc_single_threaded != 0 && !locked_.load(std::memory_order_relaxed)) {
      locked_.store(true, std::memory_order_relaxed);
      return true;
    }
#endif
    return !locked_.exchange(true, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) wait_for_it();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }
  /// Another thread waits for it, so a holder that only spins should let go.
  [[nodiscard]] bool wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }

 private:
  [[gnu::noinline]] void wait_for_it() {
    constexpr int spins = 200;
    constexpr int yields = 20;
    waiters_.fetch_add(1, std::memory_order_relaxed);
    for (int tries = 0; locked_.load(std::memory_order_relaxed) || !try_lock();) {
      if (tries >= spins + yields) {
        // Yielding never runs a holder of lower real-time priority; sleeping does.
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      } else if (++tries > spins) {
        std::this_thread::yield();
      }
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
  }

  std::atomic<bool> locked_ = false;
  std::atomic<int> waiters_ = 0;
};

}  // namespace tensorheap::detail
