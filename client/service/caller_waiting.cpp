// CallerState: its part in waiting, and its end.
#include "service/caller_state.hpp"

namespace tensorheap::detail {

bool CallerState::ready() {
  progress();
  const bool has_place_now = wants_place_ && has_place().value_or(true);
  return unseen_ > 0 || has_place_now;
}

bool CallerState::spin(Lock& lock, Spinner& spinner) {
  const auto link = awaits_only_a_reply() ? replies_->only_link() : nullptr;
  if (!link) return Endpoint::spin(lock, spinner);
  const auto has_updates = update_watch();
  return link->spin(lock, spinner, [&] { return closed_ || has_updates(); });
}

bool CallerState::sleep_on_futex(Lock& lock, Timeout at_most) {
  if (!awaits_only_a_reply()) return false;
  const std::shared_ptr<LinkReceiver> link = replies_->only_link();
  if (!link || session_->stuck()) return false;
  const std::uint32_t armed = link->ring.arm(abi::wake_by_futex);
  if (replies_->has_news()) return true;
  ++futex_sleepers_;
  lock.unlock();
  sleep_on_link(link->ring.link(), armed, at_most);
  lock.lock();
  --futex_sleepers_;
  return true;
}

void CallerState::read_sockets() {
  if (replies_->look_at_sockets()) ++changes_;
  PublisherState::read_sockets();
  progress();
}

void CallerState::arm(WatchList& list) {
  replies_->watch(list);
  workers_.collect();
  workers_.arm(list);
  // A worker wakes it for each step of a request only if that can matter.
  for (const auto& link : links_) {
    const auto is_with_it = [&](const Call* call) { return call->worker == link.get(); };
    const bool has_answered_ones =
        std::cmp_greater(link->lent(), std::ranges::count_if(in_flight_, is_with_it));
    if (waiting_ > 0 || has_answered_ones) link->arm(0);
    link->watch(list);
  }
  pool_.watch_fences(list);
  if (awaits_release()) list.look_again_in(std::chrono::milliseconds(1));
  if (waiting_ > 0 && !links_.empty()) list.look_again_in(descriptor_retry);
  if (short_of_fds_ || link_lost_ns_ != 0) list.look_again_in(descriptor_retry);
  pass_on_returns();
}

[[gnu::noinline]] void CallerState::pass_on_returns() {
  progress();
  if (closed_) return;
  collect_all();
  pool_.sweep_forwarded();
  if (pool_.has_reports()) report();
  for (const auto& link : links_) link->send_retirements();
}

void CallerState::ending() {
  while (!in_flight_.empty()) {
    end_call_with(*in_flight_.front(), fail(Code::closed, "the caller is closed"));
  }
  while (!workers_.all().empty()) lose_worker(*workers_.all().front().link);
  replies_->close();
}

}  // namespace tensorheap::detail
