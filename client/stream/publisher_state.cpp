// PublisherState: its life, the daemon's news, and acquiring. Sending is in publisher_send.cpp.
#include "stream/publisher_state.hpp"

#include <sys/resource.h>

#include <bit>

namespace tensorheap::detail {

using namespace std::chrono_literals;

namespace {

/// Two descriptors each, with an eighth of the limit left for the rest of the process.
std::uint32_t buffers_within_fd_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<std::uint32_t>(std::clamp<rlim_t>(files.rlim_cur / 16 * 7, 1, abi::max_slots));
}

}  // namespace

Result<std::shared_ptr<PublisherState>> PublisherState::open(
    const std::shared_ptr<Session>& session, std::string_view name, const Layout& layout,
    const PublishOptions& options, const std::vector<std::string>& pool) {
  wire::Draft draft;
  auto request = wire::blank<wire::PublishRequest>();
  request.name = draft.text(name);
  request.layout = draft.layout(layout);
  request.requirements = draft.requirements(options.heap, options.devices, options.needs);
  request.hold = options.hold;
  request.lossless = std::bit_cast<decltype(request.lossless)>(options.lossless);
  request.forward_only = options.forward_only;
  request.max_pool = buffers_within_fd_limit();
  draft.texts(request.n_pool, request.pool, pool);
  TH_ASSIGN(const Place place, enter(session, "Publish", draft, request));
  auto state = std::make_shared<PublisherState>(place, layout, options);
  Result<> ready = state->read_news();
  if (ready && state->pending_error_) ready = Failure(*state->pending_error_);
  for (std::uint32_t slot = 0; ready && pool.empty() && slot < state->slots_.size(); ++slot) {
    if (const auto& block = state->slots_[slot].block) ready = block->commit_pages();
  }
  if (ready) return state;
  state->close();
  return Failure(ready.error());
}

PublisherState::PublisherState(const Place& place, Layout layout, const PublishOptions& options)
    : Endpoint(place, options.wait),
      layout_(std::move(layout)),
      hold_(options.pool.empty() ? options.hold : static_cast<std::uint32_t>(options.pool.size())),
      fixed_(!options.pool.empty()),
      forward_only_(options.forward_only),
      counters_(&session_->page().publishers[place.counter_slot]) {
  counters_->sent = 0;
  counters_->newer.time_ns = 0;
  counters_->newer.sent = 0;
  counters_->older.time_ns = 0;
}

[[gnu::noinline]] Result<> PublisherState::read_news() {
  if (closed_) return fail(Code::closed, "the publisher is closed");
  News news = take_news();
  for (LinkEnd& link : news.links) {
    outlets_.push_back(std::make_unique<LinkSender>(std::move(link), slots_, *doorbell_));
  }
  if (news.standing) {
    auto& subscribers = news.standing->subscribers;
    slots_.set_pool(news.standing->pool, news.buffers, fixed_);
    drop_outlets([&](const LinkSender& outlet) { return !subscribers.contains(outlet.id()); });
    for (const auto& outlet : outlets_) outlet->set_terms(std::move(subscribers[outlet->id()]));
    collect_all();
  }
  if (news.error) pending_error_ = news.error;
  if (news.unread) return Failure(*news.unread);
  return {};
}

void PublisherState::drop_outlets(const std::function<bool(const LinkSender&)>& gone) {
  std::erase_if(outlets_, [&](const std::unique_ptr<LinkSender>& outlet) {
    if (!gone(*outlet)) return false;
    for (auto& [slot, fence] : outlet->dissolve()) {
      if (!fixed_) slots_.release(slot);
      if (fixed_) fenced_slots_.emplace_back(slot, std::move(fence));
    }
    return true;
  });
}

void PublisherState::collect_all() {
  for (const auto& outlet : outlets_) outlet->collect();
  std::erase_if(fenced_slots_, [&](const auto& fenced) {
    if (!has_signalled(fenced.second.get())) return false;
    doorbell_->forget(fenced.second.get());
    slots_.release(fenced.first);
    return true;
  });
  tidy();
}

[[gnu::noinline]] void PublisherState::report_losses() {
  for (const auto& outlet : outlets_) outlet->retire(slots_.retired);
  slots_.retired.clear();
  // Again now and then, in case there was no room for a new pool.
  constexpr std::int64_t between_requests_ns = 500'000'000;
  if (!slots_.depleted) {
    renewal_asked_ns_ = 0;
  } else if (coarse_ns() - renewal_asked_ns_ > between_requests_ns) {
    renewal_asked_ns_ = coarse_ns();
    session_->renew_pool(id);
  }
}

LinkSender* PublisherState::full_outlet() {
  for (const auto& outlet : outlets_) {
    if (!outlet->lossless() || outlet->has_room(fixed_ ? 0 : acquired_)) continue;
    outlet->collect();
    if (outlet->active() && !outlet->has_room(fixed_ ? 0 : acquired_)) return outlet.get();
  }
  return nullptr;
}

Result<bool> PublisherState::can_acquire() {
  TH_TRY(catch_up());
  if (pending_error_) [[unlikely]] {
    return Failure(*std::exchange(pending_error_, std::nullopt));
  }
  if (forward_only_) [[unlikely]] {
    return fail(Code::invalid_argument, "the stream ", quote(name), " only forwards frames");
  }
  if (acquired_ >= hold_ || full_outlet() != nullptr) return false;
  // Returns are read late and in bulk, since each look costs a cache miss. A driver wants its own
  // buffers back as soon as may be.
  if (!slots_.any_free() || fixed_) collect_all();
  if (!slots_.any_free()) return false;
  tidy();
  // Now, so that sending cannot fail for want of it.
  for (const auto& outlet : outlets_) {
    if (!outlet->lossless() || !outlet->active()) continue;
    TH_ASSIGN(const bool known, outlet->introduce(slots_.next_free()));
    if (!known && outlet->active()) return false;
  }
  return true;
}

OutgoingFrame PublisherState::take_free() {
  const std::uint32_t slot = slots_.next_free();
  slots_.take_next_free();
  ++acquired_;
  return {slots_[slot].block.get(), this, slot};
}

Result<OutgoingFrame> PublisherState::try_acquire() {
  const Lock lock(mutex_);
  TH_ASSIGN(bool ready, can_acquire());
  if (!ready && polled_) [[unlikely]] {
    TH_TRY(arm());
    TH_ASSIGN(ready, can_acquire());
    if (ready) doorbell_->ring();
  }
  return ready ? take_free() : OutgoingFrame();
}

Result<OutgoingFrame> PublisherState::acquire(Timeout timeout) {
  Lock lock(mutex_);
  TH_ASSIGN(const bool ready, can_acquire());
  if (ready) [[likely]] {
    return take_free();
  }
  const auto waited = wait_until(lock, timeout, [this] { return can_acquire(); });
  if (waited) return take_free();
  if (waited.error().code != Code::timeout) return Failure(waited.error());
  return fail(Code::timeout, "no frame of ", quote(name), " came free in ", human_time(timeout),
              ": ", obstacle());
}

[[gnu::noinline]] std::string PublisherState::obstacle() {
  if (const LinkSender* full = full_outlet()) {
    return concat("the lossless subscriber ", full->peer(), " has ", full->queued(),
                  " frames queued and holds ", full->lent() - full->queued(),
                  acquired_ > 0 ? concat(", and ", acquired_, " more are acquired for it") : "");
  }
  if (acquired_ >= hold_) {
    return concat("this publisher has acquired ", acquired_,
                  " frames, which is its hold. Send or release one, or publish with a larger hold");
  }
  std::vector<std::string> holders;
  for (const auto& outlet : outlets_) {
    if (outlet->lent() == 0) continue;
    holders.push_back(concat(outlet->peer(), " has ", outlet->lent(),
                             outlet->pending_fences() > 0
                                 ? concat(" (", outlet->pending_fences(), " behind a fence)")
                                 : ""));
  }
  if (!fenced_slots_.empty()) holders.push_back(concat(fenced_slots_.size(), " wait for a fence"));
  if (holders.empty()) return "the daemon has yet to replace the pool";
  return "every buffer is in use: " + join(holders);
}

[[gnu::noinline]] Result<> PublisherState::wait_until(Lock& lock, Timeout timeout,
                                                      const std::function<Result<bool>()>& ready) {
  // Another thread may close the publisher while this one waits.
  const std::shared_ptr<Session> session = session_;
  const Deadline deadline = session->deadline(timeout);
  Spinner spinner(timeout > Timeout::zero() ? wait_ : Wait::sleep, deadline);
  for (Result<> waited;;) {
    // Arming reads the sockets, which is how a death is noticed while the daemon is down.
    const bool sleeps = !spinner.spins();
    const Result<bool> done = (sleeps ? arm() : Result<>()).and_then(ready);
    if (!done || *done) {
      if (sleeps && polled_) doorbell_->ring();
      wake_sleepers();
      return done.map([](bool /*true*/) {});
    }
    TH_TRY(waited);
    if (sleeps && !slots_.depleted) {
      waited = sleep_on_doorbell(lock, deadline);
      if (deadline.passed()) waited = deadline.check();
      continue;
    }
    lock.unlock();
    const bool pauses = !sleeps && !spinner.step();
    if (sleeps) waited = deadline.pause(2ms);
    if (pauses && spinner.spins()) waited = deadline.check();
    lock.lock();
    if (pauses && spinner.spins()) TH_TRY(arm());
  }
}

Result<> PublisherState::open_doorbell() {
  if (closed_) return fail(Code::closed, "the publisher is closed");
  TH_ASSIGN(const bool opened, doorbell_->open());
  if (!opened) return {};
  doorbell_->watch(session_->socket());
  for (const auto& outlet : outlets_) outlet->watch_socket();
  return {};
}

[[gnu::noinline]] Result<> PublisherState::arm() {
  TH_TRY(open_doorbell());
  doorbell_->clear();
  TH_TRY(read_news());
  for (const auto& outlet : outlets_) outlet->arm();
  drop_outlets(&LinkSender::hung_up);
  for (const auto& fenced : fenced_slots_) doorbell_->watch(fenced.second.get());
  armed_ = true;
  return {};
}

Result<int> PublisherState::fd() {
  const Lock lock(mutex_);
  TH_TRY(open_doorbell());
  if (!std::exchange(polled_, true)) doorbell_->ring();
  return doorbell_->fd();
}

std::size_t PublisherState::count_subscribers() const {
  return std::ranges::count_if(outlets_, &LinkSender::active);
}

std::size_t PublisherState::subscribers() {
  const Lock lock(mutex_);
  std::ignore = catch_up();
  return count_subscribers();
}

Result<> PublisherState::wait_for_subscribers(std::size_t count, Timeout timeout) {
  Lock lock(mutex_);
  TH_TRY(catch_up());
  auto waited = wait_until(lock, timeout, [&]() -> Result<bool> {
    TH_TRY(catch_up());
    if (count_subscribers() >= count) return true;
    return session_->lost() ? session_->fail_lost() : Result<bool>(false);
  });
  if (waited || waited.error().code != Code::timeout) return waited;
  return fail(Code::timeout, "the stream ", quote(name), " has ", count_subscribers(), " of ",
              count, " subscribers after ", human_time(timeout));
}

void PublisherState::give_up(std::uint32_t slot) {
  // Destroyed after the lock is released.
  std::shared_ptr<PublisherState> last_reference;
  const Lock lock(mutex_);
  std::ignore = slots_[slot].block->end_all();
  end_acquisition(slot);
  if (closed_ && acquired_ == 0) {
    slots_.clear();
    last_reference = std::move(self_);
  }
}

void PublisherState::end(abi::PublisherStatus status) {
  const Lock lock(mutex_);
  if (closed_) return;
  // A subscriber that has just joined is owed the end of the stream too.
  std::ignore = catch_up();
  collect_all();
  closed_ = true;
  for (const auto& outlet : outlets_) outlet->tell(status);
  outlets_.clear();
  fenced_slots_.clear();
  slots_.return_forwarded();
  if (acquired_ == 0) slots_.clear();
  if (acquired_ > 0) self_ = shared_from_this();
  doorbell_->ring();
  leave();
}

}  // namespace tensorheap::detail
