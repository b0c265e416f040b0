#include "stream/endpoint.hpp"

namespace tensorheap::detail {

[[gnu::noinline]] Result<> Endpoint::sleep_on_doorbell(std::unique_lock<SpinLock>& lock,
                                                       const Deadline& deadline) {
  ++sleepers_;
  lock.unlock();
  auto woken = deadline.poll(doorbell_->fd());
  lock.lock();
  --sleepers_;
  return woken;
}

[[gnu::noinline]] void Endpoint::leave() {
  if (!session_) return;
  doorbell_->forget(session_->socket());
  std::exchange(session_, nullptr)->close_endpoint(id);
}

}  // namespace tensorheap::detail
