#include "session/wake_fd.hpp"

#include <sys/eventfd.h>

#include "error/fail.hpp"

namespace tensorheap::detail {

Result<std::shared_ptr<WakeFd>> WakeFd::open() {
  UniqueFd event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event) return fail_errno("cannot make a descriptor to wait on");
  return std::make_shared<WakeFd>(std::move(event));
}

void WakeFd::set() {
  const std::lock_guard lock(mutex_);
  if (!set_.exchange(true)) eventfd_write(event_.get(), 1);
}

void WakeFd::clear() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  if (set_.exchange(false)) eventfd_read(event_.get(), &count);
}

Result<std::shared_ptr<WakeFd>> Waiters::enter(std::uint64_t endpoint, bool for_event_loop) {
  const std::lock_guard lock(mutex_);
  if (unused_.empty()) {
    TH_ASSIGN(auto fresh, WakeFd::open());
    unused_.push_back(std::move(fresh));
  }
  const auto& waiter = waiting_.emplace_back(std::move(unused_.back()));
  unused_.pop_back();
  waiter->endpoint = endpoint;
  waiter->for_event_loop = for_event_loop;
  return waiter;
}

void Waiters::leave(const std::shared_ptr<WakeFd>& waiter) {
  const std::lock_guard lock(mutex_);
  std::erase(waiting_, waiter);
  if (!waiter->for_event_loop) unused_.push_back(waiter);
}

template <typename Predicate>
void Waiters::wake_if(Predicate concerned) {
  const std::lock_guard lock(mutex_);
  for (const auto& waiter : waiting_) {
    if (concerned(*waiter)) waiter->set();
  }
}

void Waiters::wake(std::uint64_t endpoint, bool tied_too, const WakeFd* except) {
  wake_if([&](const WakeFd& waiter) {
    return &waiter != except && (waiter.endpoint == endpoint || (tied_too && waiter.tied));
  });
}

void Waiters::wake_threads(std::uint64_t endpoint) {
  wake_if(
      [&](const WakeFd& waiter) { return waiter.endpoint == endpoint && !waiter.for_event_loop; });
}

void Waiters::wake_all() {
  wake_if([](const WakeFd& /*any*/) { return true; });
}

}  // namespace tensorheap::detail
