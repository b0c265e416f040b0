#include "buffer/fork_watch.hpp"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace tensorheap::detail {
namespace {

// Two counts, because other threads run on while one forks.
std::atomic<std::uint32_t> forks_begun;
std::atomic<std::uint32_t> forks_ended;

}  // namespace

ForkWatch::ForkWatch() : ended_(forks_ended) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { ++forks_begun; }, [] { ++forks_ended; },
                   [] { forks_ended = forks_begun.load(); });
  });
}

bool ForkWatch::forked() {
  const std::uint32_t before = std::exchange(ended_, forks_ended);
  return forks_begun != before;
}

}  // namespace tensorheap::detail
