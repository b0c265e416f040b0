#include "stream/spinner.hpp"

#include <sched.h>

namespace tensorheap::detail {

bool Spinner::look_at_clock() {
  // About what it costs to sleep and be woken.
  constexpr std::int64_t brief_ns = 30'000;
  constexpr std::int64_t between_checks_ns = 20'000'000;
  const std::int64_t now = monotonic_ns();
  if (started_ns_ == 0) started_ns_ = checked_ns_ = now;
  if (deadline_.passed()) return false;
  if (now - started_ns_ < brief_ns) return true;
  spins_ = for_ever_;
  // Where the other side shares this core, a pure spin would hold it off for a whole time slice.
  if (spins_) sched_yield();
  if (spins_ && now - checked_ns_ < between_checks_ns) return true;
  checked_ns_ = now;
  return false;
}

}  // namespace tensorheap::detail
