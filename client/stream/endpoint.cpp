#include "stream/endpoint.hpp"

#include "stream/process_endpoints.hpp"

namespace tensorheap::detail {

using namespace std::chrono_literals;

namespace {

/// This thread is within close_idle_descriptors().
thread_local bool closing_idle_descriptors = false;

}  // namespace

Endpoint::Endpoint(Place place, Wait wait)
    : id(place.id),
      name(std::move(place.name)),
      session_(std::move(place.session)),
      wait_(wait),
      posted_(&session_->page().posted) {}

EndpointUpdate Endpoint::take_update() {
  session_->read_updates(id, false);
  if (session_->stuck() && !closing_idle_descriptors) {
    close_idle_descriptors(this);
    session_->read_updates(id, true);
  }
  EndpointUpdate update = session_->take_update(id);
  // More may wait behind the packet that is stuck, so the next call must look again.
  if (session_->stuck()) posted_seen_ = posted_->load() - 1;
  return update;
}

[[gnu::noinline]] void Endpoint::close_idle_descriptors(const Endpoint* caller) {
  closing_idle_descriptors = true;
  for (const auto& entry : process_endpoints()) {
    const std::shared_ptr<Endpoint> other = entry.lock();
    if (!other || other.get() == caller) continue;
    // One that is locked is not idle, and waiting for it could deadlock.
    const Lock lock(other->mutex_, std::try_to_lock);
    if (!lock || other->closed_) continue;
    other->review_budget();
    // Without a shortage, only a publisher's updates are worth the system calls.
    if (caller == nullptr && (!other->is_publisher() || !other->has_updates())) continue;
    // A forwarding publisher takes its subscribers' locks.
    if (other->forwards_ && caller != nullptr && !caller->is_publisher()) continue;
    other->read_sockets();
    other->pass_on_returns();
    other->tell_watchers_locked();
  }
  closing_idle_descriptors = false;
}

Result<> Endpoint::fetch_first_updates() {
  // The endpoint is of use without them, so a daemon that is down gets only this long.
  const Deadline until(2s);
  while (true) {
    const std::uint32_t posted = posted_->load();
    const bool held_back = session_->page().held_back != 0;
    TH_TRY(apply_updates());
    if (!held_back || session_->stuck() || session_->lost()) return {};
    while (posted_->load() == posted) {
      if (!until.pause(50us)) return {};
    }
    if (until.passed()) return {};
  }
}

void Endpoint::start_forwarding() {
  if (!std::exchange(forwards_, true)) ++watchers_;
  session_->waiters.wake_all();
}

void Endpoint::stop_waits() {
  closed_ = true;
  session_->ties.remove(id);
  session_->waiters.wake(id, forwards_);
  if (event_loop_) session_->waiters.leave(event_loop_->wake_fd());
}

[[gnu::noinline]] void Endpoint::leave(abi::Notice how) {
  if (session_) std::exchange(session_, nullptr)->close_endpoint(id, how);
}

// Serving the forwarding publishers.

[[gnu::noinline]] void Endpoint::read_ties() {
  ties_seen_ = session_->ties.version();
  forwarders_ = session_->ties.forwarders_for(name);
}

template <typename Step>
void Endpoint::serve_forwarders(Lock& lock, const WakeFd* waiter, Step step) {
  for (std::size_t next = 0; !closed_ && is_tied() && next < forwarders_.size(); ++next) {
    std::shared_ptr<Endpoint> forwarder = forwarders_[next].lock();
    if (!forwarder || forwarder.get() == this) continue;
    // It takes its subscribers' locks to give their frames back, and this may be one of them.
    lock.unlock();
    if (const Lock its(forwarder->mutex_); !forwarder->closed_) {
      step(*forwarder);
      forwarder->announce_changes(waiter);
    }
    forwarder.reset();
    lock.lock();
  }
}

[[gnu::noinline]] void Endpoint::serve_from_memory(Lock& lock) {
  if (forwards_) pass_on_returns();
  serve_forwarders(lock, nullptr, [](Endpoint& forwarder) { forwarder.pass_on_returns(); });
}

[[gnu::noinline]] void Endpoint::serve_from_sockets(Lock& lock) {
  const auto serve = [](Endpoint& endpoint) {
    endpoint.read_sockets();
    endpoint.pass_on_returns();
  };
  serve_forwarders(lock, nullptr, serve);
  if (closed_) return;
  serve(*this);
  announce_changes(nullptr);
}

void Endpoint::arm_all(Lock& lock, WakeFd* waiter, WatchList& list) {
  if (waiter != nullptr) waiter->tied = is_tied();
  serve_forwarders(lock, waiter, [&](Endpoint& forwarder) {
    forwarder.read_sockets();
    forwarder.arm(list);
  });
  if (closed_) return;
  read_sockets();
  if (session_->stuck()) {
    list.look_again_in(descriptor_retry);
  } else if (!session_->lost()) {
    list.add(session_->socket(), id);
  }
  if (waiter != nullptr && waiter->for_event_loop) shared_sources_ = list;
  arm(list);
  announce_changes(waiter);
}

void Endpoint::announce_changes(const WakeFd* except) {
  if (std::exchange(changes_announced_, changes_) == changes_) return;
  session_->waiters.wake(id, forwards_, except);
}

// Polling.

bool Endpoint::worth_another_try(Lock& lock, std::uint64_t progress) {
  // A death shows only on the sockets while the daemon is down. Frames that flow need no look.
  constexpr std::int64_t between_looks_ns = 250'000'000;
  if (event_loop_) {
    tell_watchers(lock);
    return event_loop_->wake_fd()->is_set();
  }
  const std::int64_t now = coarse_ns();
  if (std::exchange(progress_seen_, progress) != progress) stalled_since_ns_ = now;
  if (now - stalled_since_ns_ > between_looks_ns) {
    stalled_since_ns_ = now;
    serve_from_sockets(lock);
    return true;
  }
  if (!is_tied()) {
    if (watchers_ > 0) announce_changes(nullptr);
    return false;
  }
  serve_from_memory(lock);
  return true;
}

// Blocking.

bool Endpoint::spin(Lock& lock, Spinner& spinner) {
  lock.unlock();
  const bool goes_on = spinner.step();
  lock.lock();
  if (!closed_ && is_tied()) serve_from_memory(lock);
  return goes_on;
}

Result<> Endpoint::Waiting::pause(Lock& lock) {
  // Tied publishers can be served only between attempts, or from a list of descriptors.
  const bool tied = endpoint_.is_tied();
  if (spinner_.spins() && endpoint_.worth_spinning()) {
    const bool goes_on =
        tied ? endpoint_.Endpoint::spin(lock, spinner_) : endpoint_.spin(lock, spinner_);
    return goes_on || !spinner_.spins() ? Result<>() : look_and_check(lock);
  }
  if (deadline_.passed()) return look_and_check(lock);
  // The daemon wakes us when the publisher dies. If it is gone too, we find out within a second.
  if (!tied && endpoint_.sleep_on_futex(lock, std::min<Timeout>(deadline_.nap(), 1s))) {
    return endpoint_.closed_ || endpoint_.woken_for_something() ? Result<>() : look_and_check(lock);
  }
  if (armed_at_ == endpoint_.changes_) return sleep(lock);
  prepare_to_sleep(lock);
  return {};
}

[[gnu::noinline]] Result<> Endpoint::Waiting::look_and_check(Lock& lock) {
  if (!endpoint_.closed_) endpoint_.serve_from_sockets(lock);
  return check(lock);
}

Result<> Endpoint::Waiting::check(Lock& lock) {
  // It may run the user's code, such as Python's signal handlers.
  lock.unlock();
  Result<> outcome = deadline_.check();
  lock.lock();
  return outcome;
}

[[gnu::noinline]] void Endpoint::Waiting::prepare_to_sleep(Lock& lock) {
  list_.clear();
  if (!wake_fd_) {
    wake_fd_ = session_->waiters.enter(endpoint_.id, false).value_or(nullptr);
    if (wake_fd_) ++endpoint_.watchers_;
  }
  if (wake_fd_) {
    wake_fd_->clear();
    list_.add(wake_fd_->fd());
  } else {
    // Without a descriptor, no other thread can wake this one.
    list_.look_again_in(2ms);
  }
  endpoint_.arm_all(lock, wake_fd_.get(), list_);
  armed_at_ = endpoint_.changes_;
}

[[gnu::noinline]] Result<> Endpoint::Waiting::sleep(Lock& lock) {
  constexpr std::int64_t between_checks_ns = 100'000'000;
  armed_at_.reset();
  lock.unlock();
  std::vector<pollfd> fds;
  fds.reserve(list_.sources.size());
  for (const auto& source : list_.sources) fds.push_back({source.fd, source.events, 0});
  const timespec time = to_timespec(std::min(deadline_.nap(), list_.timer));
  const bool woken = ppoll(fds.data(), fds.size(), &time, nullptr) > 0;
  if (checked_ns_ == 0) checked_ns_ = coarse_ns();
  // A run of wake-ups must not keep an interruption out.
  Result<> outcome;
  if (!woken || coarse_ns() - checked_ns_ > between_checks_ns) {
    checked_ns_ = coarse_ns();
    outcome = deadline_.check();
  }
  lock.lock();
  return outcome;
}

[[gnu::noinline]] void Endpoint::Waiting::stop_sleeping() {
  session_->waiters.leave(wake_fd_);
  --endpoint_.watchers_;
}

// The event loop.

Result<int> Endpoint::fd() {
  Lock lock(mutex_);
  if (closed_) return fail(Code::closed, "the endpoint of ", quote(name), " is closed");
  if (!event_loop_) {
    TH_ASSIGN(event_loop_, EventLoopFd::open(session_->waiters, id));
    ++watchers_;
    refresh_event_loop(lock);
  }
  return event_loop_->fd();
}

void Endpoint::wake_own_threads() {
  if (watchers_ > (forwards_ ? 1 : 0) + (event_loop_ ? 1 : 0)) session_->waiters.wake_threads(id);
}

[[gnu::noinline]] void Endpoint::tell_watchers(Lock& lock) {
  if (closed_) return;
  wake_own_threads();
  if (event_loop_) refresh_event_loop(lock);
  if (!closed_) announce_changes(event_loop_ ? event_loop_->wake_fd().get() : nullptr);
}

void Endpoint::refresh_event_loop(Lock& lock) {
  WakeFd& wake_fd = *event_loop_->wake_fd();
  // An update that arrives during a round sets the WakeFd, though that round may take it in.
  for (int round = 0; round < 3; ++round) {
    if (closed_ || ready()) return wake_fd.set();
    event_loop_->clear();
    WatchList list;
    arm_all(lock, &wake_fd, list);
    const std::uint32_t armed_at = changes_;
    event_loop_->watch(std::move(list));
    if (closed_ || ready()) return wake_fd.set();
    if (armed_at == changes_ && !wake_fd.is_set()) return;
  }
  wake_fd.set();
}

[[gnu::noinline]] void Endpoint::tell_watchers_locked() {
  if (closed_) return;
  wake_own_threads();
  WakeFd* wake_fd = event_loop_ ? event_loop_->wake_fd().get() : nullptr;
  // Without clear(), which would swallow events of the forwarders that cannot be served here.
  if (wake_fd != nullptr && !wake_fd->is_set()) {
    if (!ready()) {
      WatchList list = shared_sources_;
      read_sockets();
      arm(list);
      event_loop_->watch(std::move(list));
    }
    if (ready()) wake_fd->set();
  }
  announce_changes(wake_fd);
}

}  // namespace tensorheap::detail
