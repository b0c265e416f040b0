#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace tensorheap::planner {

/// Counts work, so that a search ends at the same point on every machine.
class Budget {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Budget(std::uint64_t limit, std::optional<Seconds> time_limit = {})
      : limit_(limit), time_limit_(time_limit) {}

  void spend(std::uint64_t steps) { spent_ += steps; }
  [[nodiscard]] std::uint64_t spent() const { return spent_; }
  [[nodiscard]] std::uint64_t left() const { return spent_ < limit_ ? limit_ - spent_ : 0; }

  [[nodiscard]] bool is_over() {
    if (time_limit_ && spent_ >= next_clock_read_) {
      next_clock_read_ = spent_ + steps_between_clock_reads;
      if (std::chrono::steady_clock::now() - start_ >= *time_limit_) limit_ = 0;
    }
    return spent_ >= limit_;
  }

 private:
  static constexpr std::uint64_t steps_between_clock_reads = 100'000;

  std::uint64_t limit_;
  std::optional<Seconds> time_limit_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::uint64_t spent_ = 0;
  std::uint64_t next_clock_read_ = 0;
};

}  // namespace tensorheap::planner
