// The least that a hand-off can cost: one word that the two sides count up in turn.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "handoff/contestant.hpp"

namespace tensorheap::bench {
namespace {

template <bool sleeps>
class Floor final : public Contestant {
 public:
  explicit Floor(void* line) : word_(static_cast<std::atomic<std::uint32_t>*>(line)) {}

  void send(std::uint64_t /*number*/) override {
    word_->store(++turn_, std::memory_order_release);
    if constexpr (sleeps) syscall(SYS_futex, word_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }

  void receive(std::uint64_t /*number*/) override {
    while (word_->load(std::memory_order_acquire) == turn_) {
      if constexpr (sleeps) syscall(SYS_futex, word_, FUTEX_WAIT, turn_, nullptr, nullptr, 0);
    }
    ++turn_;
  }

 private:
  std::atomic<std::uint32_t>* word_;
  std::uint32_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Contestant> cache_line_floor(void* line) {
  return std::make_unique<Floor<false>>(line);
}

std::unique_ptr<Contestant> futex_floor(void* line) { return std::make_unique<Floor<true>>(line); }

}  // namespace tensorheap::bench
