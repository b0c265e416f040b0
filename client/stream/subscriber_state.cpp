#include "stream/subscriber_state.hpp"

#include <bit>

namespace tensorheap::detail {

using namespace std::chrono_literals;

Result<std::shared_ptr<SubscriberState>> SubscriberState::open(
    const std::shared_ptr<Session>& session, std::string_view name,
    const SubscribeOptions& options) {
  wire::Draft draft;
  auto request = wire::blank<wire::SubscribeRequest>();
  request.name = draft.text(name);
  request.policy = std::bit_cast<decltype(request.policy)>(options.policy);
  request.depth = options.depth;
  request.hold = options.hold;
  request.requirements = draft.requirements(options.heap, options.devices, options.needs);
  if (options.layout) request.layout = draft.layout(*options.layout);
  TH_ASSIGN(Place place, enter(session, "Subscribe", draft, request));
  auto state = std::make_shared<SubscriberState>(std::move(place), options);
  if (const auto read = state->read_news(); !read) {
    state->close();
    return Failure(read.error());
  }
  return state;
}

SubscriberState::SubscriberState(Place place, const SubscribeOptions& options)
    : Endpoint(std::move(place), options.wait), hold_(options.hold) {
  for (std::uint32_t index = 0; index < hold_; ++index) loans_.emplace_back(*this, index);
  for (Loan& loan : loans_) free_loans_.push_back(&loan);
}

[[gnu::noinline]] Result<> SubscriberState::read_news() {
  News news = take_news();
  for (const Memory& memory : news.to_commit) commit_by_reading(memory);
  for (LinkEnd& link : news.links) {
    // Of publishers that have come and gone unheard, only the one being drained is kept.
    if (link.policy == Policy::latest && feeds_.size() > 1) {
      const abi::Link& missed = feeds_.back()->ring.link();
      dropped_on_old_feeds_ += missed.sent + missed.skipped;
      doorbell_->forget(feeds_.back()->end.socket.get());
      feeds_.pop_back();
    }
    doorbell_->watch(link.socket.get());
    feeds_.push_back(std::make_shared<LinkReceiver>(std::move(link)));
    first_feed_ = feeds_.front().get();
    ended_ = false;
  }
  skipped_ = news.skipped;
  if (news.error || !news.links.empty()) pending_error_ = news.error;
  if (news.unread) return Failure(*news.unread);
  return {};
}

Result<Loan*> SubscriberState::take() {
  if (closed_) [[unlikely]] {
    return fail(Code::closed, "the subscriber is closed");
  }
  if (held_ >= hold_) [[unlikely]] {
    return fail(Code::hold_limit, "the subscriber of ", quote(name), " already holds ", held_,
                held_ == 1 ? " frame" : " frames",
                ". Release one, with its views, or subscribe with a larger hold");
  }
  if (first_feed_ == nullptr) [[unlikely]] {
    return take_from_next_feed();
  }
  // Before looking at the queue, since the publisher says so only after its last frame.
  const bool over = first_feed_->over() || feeds_.size() > 1;
  if (free_loans_.empty()) [[unlikely]] {
    free_loans_.push_back(&loans_.emplace_back(*this, loans_.size()));
  }
  Loan& loan = *free_loans_.back();
  TH_ASSIGN(const bool taken, first_feed_->take(loan));
  if (!taken) {
    if (over || has_news()) [[unlikely]] {
      if (over) drop_first_feed();
      return take_from_next_feed();
    }
    return nullptr;
  }
  free_loans_.pop_back();
  ++held_;
  loan.held = true;
  loan.references.store(1, std::memory_order_relaxed);
  if (loan.feed.get() != first_feed_) loan.feed = feeds_.front();
  abi::Held& record = first_feed_->ring.link().held[loan.index % abi::max_hold];
  record.sequence.store(loan.frame.sequence, std::memory_order_relaxed);
  record.since_ns.store(coarse_ns(), std::memory_order_relaxed);
  return &loan;
}

[[gnu::noinline]] Result<Loan*> SubscriberState::take_from_next_feed() {
  // The end of a stream is told once, even if the next publisher is there already.
  if (!std::exchange(end_untold_, false)) {
    if (has_news()) TH_TRY(read_news());
    if (first_feed_ != nullptr) return take();
    if (pending_error_) return Failure(*std::exchange(pending_error_, std::nullopt));
    if (!ended_) return session_->lost() ? session_->fail_lost() : Result<Loan*>(nullptr);
  }
  return fail(Code::end_of_stream, "the stream ", quote(name), " has ended");
}

[[gnu::noinline]] void SubscriberState::drop_first_feed() {
  LinkReceiver& feed = *first_feed_;
  end_untold_ = feed.finished();
  dropped_on_old_feeds_ += feed.ring.dropped();
  feed.forget_buffers();
  doorbell_->forget(feed.end.socket.get());
  // Another thread may be asleep on it.
  wake_subscriber(feed.ring.link());
  for (Loan* loan : free_loans_) loan->feed.reset();
  feeds_.pop_front();
  first_feed_ = feeds_.empty() ? nullptr : feeds_.front().get();
  ended_ = end_untold_ && feeds_.empty();
}

Result<Frame> SubscriberState::to_frame(Result<Loan*> taken) {
  TH_TRY(taken);
  // So that the descriptor is readable just when a frame is waiting.
  if (polled_ && (first_feed_ == nullptr || !first_feed_->ring.ready())) [[unlikely]] {
    if (!arm()) doorbell_->ring();
  }
  return *taken != nullptr ? Frame((*taken)->block.get(), *taken) : Frame();
}

Result<Frame> SubscriberState::try_receive() {
  const Lock lock(mutex_);
  return to_frame(take());
}

Result<Frame> SubscriberState::receive(Timeout timeout) {
  Lock lock(mutex_);
  Result<Loan*> taken = take();
  if (taken && *taken == nullptr) taken = wait_and_take(lock, timeout);
  if (taken || taken.error().code != Code::timeout) [[likely]] {
    return to_frame(std::move(taken));
  }
  if (polled_ && !closed_ && !arm()) doorbell_->ring();
  return fail(Code::timeout, "no frame arrived on ", quote(name), " in ", human_time(timeout), ": ",
              feeds_.empty() ? "it has no publisher. See `tensorheap streams`"
                             : concat("its publisher, ", feeds_.back()->end.peer, ", sent none"));
}

Result<Loan*> SubscriberState::wait_and_take(Lock& lock, Timeout timeout) {
  if (timeout <= Timeout::zero()) return Failure(Error{Code::timeout});
  // Another thread may close the subscriber while this one waits.
  const std::shared_ptr<Session> session = session_;
  const Deadline deadline = session->deadline(timeout);
  Spinner spinner(wait_, deadline);
  while (true) {
    Result<> waited;
    if (first_feed_ != nullptr) {
      waited = spinner.spins() ? spin(lock, spinner, deadline) : sleep_on_feed(lock, deadline);
    } else {
      TH_TRY(open_doorbell());
      if (arm()) waited = sleep_on_doorbell(lock, deadline);
    }
    auto taken = take();
    if (!taken || *taken != nullptr) {
      wake_sleepers();
      return taken;
    }
    TH_TRY(waited);
    if (deadline.passed()) return Failure(Error{Code::timeout});
    // A link has come, and the others should sleep on that.
    if (first_feed_ != nullptr) wake_sleepers();
  }
}

Result<> SubscriberState::spin(Lock& lock, Spinner& spinner, const Deadline& deadline) {
  const std::shared_ptr<LinkReceiver> feed = feeds_.front();
  const abi::Word64& ticket = feed->ring.next_ticket();
  const std::uint64_t position = feed->ring.position();
  const abi::Word32& status = feed->ring.link().publisher_status;
  const auto next_writes = feed->ring.next_writes();
  lock.unlock();
  Result<> outcome;
  while (ticket.load(std::memory_order_relaxed) <= position &&
         status.load(std::memory_order_relaxed) == abi::publishing &&
         !closed_.load(std::memory_order_relaxed)) {
    for (const void* line : next_writes) claim_line(line);
    if (spinner.step()) continue;
    if (spinner.spins()) outcome = deadline.check();
    break;
  }
  lock.lock();
  return outcome;
}

Result<> SubscriberState::sleep_on_feed(Lock& lock, const Deadline& deadline) {
  const std::shared_ptr<LinkReceiver> feed = feeds_.front();
  const std::uint32_t armed = feed->ring.arm(abi::wake_by_futex);
  if (feed->ring.ready() || feed->over()) return {};
  const abi::Word64& ticket = feed->ring.next_ticket();
  const std::uint64_t position = feed->ring.position();
  lock.unlock();
  // The daemon wakes us when the publisher dies. If it is gone too, we find out within a second.
  sleep_on_link(feed->ring.link(), armed, std::min<Timeout>(deadline.nap(), 1s));
  const bool has_frame = ticket.load() > position;
  Result<> outcome = has_frame ? Result<>() : deadline.check();
  lock.lock();
  if (!has_frame) std::ignore = feed->read_mail();
  return outcome;
}

[[gnu::noinline]] Result<> SubscriberState::open_doorbell() {
  TH_ASSIGN(const bool opened, doorbell_->open());
  if (!opened) return {};
  doorbell_->watch(session_->socket());
  for (const auto& feed : feeds_) doorbell_->watch(feed->end.socket.get());
  return {};
}

[[gnu::noinline]] bool SubscriberState::arm() {
  doorbell_->clear();
  if (!read_news() || feeds_.size() > 1) return false;
  if (first_feed_ == nullptr) return !pending_error_ && !ended_ && !session_->lost();
  std::ignore = first_feed_->read_mail();
  first_feed_->ring.arm(abi::wake_by_socket);
  return !first_feed_->ring.ready() && !first_feed_->over();
}

Result<int> SubscriberState::fd() {
  const Lock lock(mutex_);
  if (closed_) return fail(Code::closed, "the subscriber is closed");
  TH_TRY(open_doorbell());
  if (!std::exchange(polled_, true) && !arm()) doorbell_->ring();
  return doorbell_->fd();
}

std::uint64_t SubscriberState::dropped() {
  const Lock lock(mutex_);
  if (!closed_ && has_news()) std::ignore = read_news();
  std::uint64_t count = dropped_on_old_feeds_ + skipped_;
  for (const auto& feed : feeds_) count += feed->ring.dropped();
  return count;
}

void SubscriberState::close() {
  const Lock lock(mutex_);
  if (closed_.exchange(true)) return;
  while (first_feed_ != nullptr) {
    first_feed_->ring.link().subscriber_left = 1;
    ping(first_feed_->end.socket.get());
    drop_first_feed();
  }
  doorbell_->ring();
  if (free_loans_.size() == loans_.size()) return leave();
  self_ = shared_from_this();
}

void SubscriberState::end_hold(Loan& loan) {
  if (std::exchange(loan.held, false)) --held_;
  loan.feed->ring.link().held[loan.index % abi::max_hold].since_ns.store(0,
                                                                         std::memory_order_relaxed);
}

void SubscriberState::hand_on(Loan& loan) {
  const Lock lock(mutex_);
  end_hold(loan);
}

[[gnu::flatten]] void SubscriberState::give_back(Loan& loan) {
  // Destroyed after the lock is released.
  std::shared_ptr<SubscriberState> last_reference;
  std::shared_ptr<MappedBuffer> block = std::move(loan.block);
  const Lock lock(mutex_);
  end_hold(loan);
  loan.feed->give_back(loan);
  if (loan.feed.get() != first_feed_) loan.feed.reset();
  free_loans_.push_back(&loan);
  if (self_ && free_loans_.size() == loans_.size()) [[unlikely]] {
    leave();
    last_reference = std::move(self_);
  }
}

void Loan::release() {
  // Nobody else can add a reference to the last one, which spares the common case a locked step.
  if (references.load(std::memory_order_acquire) == 1 || references.fetch_sub(1) == 1) {
    subscriber.give_back(*this);
  }
}

}  // namespace tensorheap::detail
