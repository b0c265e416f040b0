// SubscriberState: its start and end, links that come and go, and its part in waiting.
#include "stream/process_endpoints.hpp"
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {

Result<std::shared_ptr<SubscriberState>> SubscriberState::open(
    const std::shared_ptr<Session>& session, std::string_view name,
    const SubscribeOptions& options) {
  wire::Draft draft;
  auto request = draft.subscribe_request(name, options);
  TH_ASSIGN(Place place, enter(session, "Subscribe", draft, request));
  auto state = std::make_shared<SubscriberState>(std::move(place), options);
  if (const auto fetched = state->fetch_first_updates(); !fetched) {
    state->close();
    return Failure(fetched.error());
  }
  add_process_endpoint(state);
  return state;
}

SubscriberState::SubscriberState(Place place, const SubscribeOptions& options)
    : Endpoint(std::move(place), options.wait),
      hold_(options.hold),
      promised_(options.depth + options.hold) {
  for (std::uint32_t index = 0; index < hold_; ++index) loans_.emplace_back(*this, index);
  for (Loan& loan : loans_) free_loans_.push_back(&loan);
}

[[gnu::noinline]] Result<> SubscriberState::apply_updates() {
  mark_updates_seen();
  EndpointUpdate update = take_update();
  for (LinkEnd& link : update.links) {
    if (!link.claim()) continue;
    // Of publishers that have come and gone unheard, only the one being drained is kept.
    if (link.policy == Policy::latest && links_.size() > 1 && links_.back()->over()) {
      const abi::Link& missed = links_.back()->ring.link();
      dropped_on_old_links_ += missed.sent + missed.skipped - missed.received;
      update.missed_links.push_back(links_.back()->end.id);
      links_.pop_back();
    }
    links_.push_back(std::make_shared<LinkReceiver>(std::move(link), changes_));
    ended_ = false;
    pending_error_.reset();
    refusal_.clear();
  }
  choose_path();
  for (const std::uint64_t link : update.missed_links) session_->notify(abi::Notice::drained, link);
  skipped_ = update.skipped;
  if (update.error) {
    refusal_ = update.error->message;
    pending_error_ = std::move(update.error);
  }
  if (update.stuck) return Failure(*update.stuck);
  return {};
}

[[gnu::noinline]] Result<Loan*> SubscriberState::take_from_any_link(bool would_wait) {
  if (closed_) return fail(Code::closed, "the subscriber is closed");
  if (would_wait && held_ >= hold_) return fail_at_hold_limit();
  // Frames that are here already come before the failure to receive another link.
  const Result<> updated = has_updates() ? apply_updates() : Result<>();
  collect_fences();
  // A frame can be dropped between finding and taking it.
  for (int tries = 0; tries < 8; ++tries) {
    const auto found = find_frame();
    if (!found) break;
    if (held_ >= hold_) return fail_at_hold_limit();
    next_link_ = *found + 1;
    auto taken = take_from(links_[*found]);
    if (!taken || *taken != nullptr) return taken;
  }
  // The end of a stream is told once, even if the next publisher is there already.
  if (!std::exchange(end_untold_, false)) {
    TH_TRY(updated);
    if (pending_error_) return Failure(*std::exchange(pending_error_, std::nullopt));
    if (!ended_)
      return links_.empty() && session_->lost() ? session_->fail_lost() : Result<Loan*>();
  }
  choose_path();
  return fail(Code::end_of_stream, "the stream ", quote(name), " has ended");
}

[[gnu::noinline]] Result<bool> SubscriberState::take_again(LinkReceiver& link, Loan& loan,
                                                           const Error& error) {
  const bool still_queued = link.ring.position() == loan.frame.position;
  if (error.code != Code::out_of_fds || !still_queued) return Failure(error);
  close_idle_descriptors(this);
  return link.take(loan);
}

std::optional<std::size_t> SubscriberState::find_frame() {
  // Links that have ended come first, so that a restarted publisher's frames follow the old one's.
  for (std::size_t index = 0; index < links_.size() && !end_untold_;) {
    // Before looking at the queue, since the publisher says so only after its last frame.
    if (!links_[index]->over()) {
      ++index;
    } else if (links_[index]->ring.has_frame()) {
      return index;
    } else {
      drop_link(index);
    }
  }
  for (std::size_t step = 0; step < links_.size() && !end_untold_; ++step) {
    const std::size_t index = (next_link_ + step) % links_.size();
    if (links_[index]->ring.has_frame()) return index;
  }
  return std::nullopt;
}

void SubscriberState::drop_link(std::size_t index) {
  const std::shared_ptr<LinkReceiver> link = links_[index];
  links_.erase(links_.begin() + static_cast<std::ptrdiff_t>(index));
  end_untold_ = link->finished();
  ended_ = end_untold_ && links_.empty();
  choose_path();
  dropped_on_old_links_ += link->dropped();
  link->forget_buffers();
  if (!closed_) session_->notify(abi::Notice::drained, link->end.id);
  // Another thread may be asleep on it.
  wake_futex_sleepers(link->ring.link());
  for (Loan* loan : free_loans_) loan->link.reset();
  ++changes_;
}

void SubscriberState::read_sockets() {
  // What is stuck is reported by the next call.
  std::ignore = apply_updates();
  for (const auto& link : links_) link->read_socket();
}

void SubscriberState::arm(WatchList& list) {
  collect_fences();
  for (const auto& link : links_) link->arm(list, held_ < hold_);
  for (const Loan* loan : fenced_) {
    // A publisher that has the fence sees it signal by itself.
    if (!loan->returned || loan->link->over()) list.add(loan->return_fence.fd());
  }
}

bool SubscriberState::ready() {
  const bool stuck = has_updates() && !apply_updates();
  if (find_frame()) return held_ < hold_;
  return stuck || end_untold_ || ended_ || pending_error_ || (links_.empty() && session_->lost());
}

[[gnu::noinline]] bool SubscriberState::give_back_with_fence(Loan& loan) {
  LinkReceiver& link = *loan.link;
  const bool pending = !loan.return_fence.signalled();
  if (pending && !std::exchange(returns_fences_, true)) {
    session_->notify(abi::Notice::returns_fences, id);
  }
  loan.returned = pending && link.send_return_fence(loan);
  if (loan.returned) link.give_back(loan, true);
  // It waits here if the publisher cannot be made to wait, or if the daemon reads who has it.
  if (pending && !closed_ && (loan.given || (!loan.returned && !link.over()))) {
    loan.fence.reset();
    fenced_.push_back(&loan);
    choose_path();
    ++changes_;
    for (const auto& each : links_) wake_futex_sleepers(each->ring.link());
    return false;
  }
  if (!loan.returned) {
    loan.spoiled = loan.spoiled || pending;
    link.give_back(loan);
  }
  link.end_loan(loan);
  loan.return_fence = {};
  return true;
}

void SubscriberState::collect_fences() {
  if (fenced_.empty()) return;
  std::erase_if(fenced_, [&](Loan* loan) {
    const bool signalled = loan->return_fence.signalled();
    if (!signalled && !closed_) return false;
    if (!loan->returned) {
      // A closed subscriber makes no more calls, so it cannot see the fence signal.
      const bool sent = !signalled && loan->link->send_return_fence(*loan);
      loan->spoiled = loan->spoiled || (!signalled && !sent);
      loan->link->give_back(*loan, sent);
    }
    loan->link->end_loan(*loan);
    loan->return_fence = {};
    reuse(*loan);
    return true;
  });
  choose_path();
}

void SubscriberState::wake_sleepers() {
  const Lock lock(mutex_);
  for (const auto& link : links_) wake_futex_sleepers(link->ring.link());
}

Failure SubscriberState::fail_at_hold_limit() const {
  return fail(Code::hold_limit, "the subscriber of ", quote(name), " already holds ", held_,
              held_ == 1 ? " frame" : " frames",
              ". Release one, or subscribe with a larger hold. A released frame is still held "
              "while any of its views or arrays is alive");
}

[[gnu::noinline]] std::string SubscriberState::why_no_frame() const {
  if (links_.empty()) {
    return refusal_.empty() ? "it has no publisher. See `tensorheap streams`"
                            : "this subscriber is not served until that is possible: " + refusal_;
  }
  const LinkReceiver& link = *links_.back();
  const abi::Link& shared = link.ring.link();
  const std::string publisher = concat("its publisher, ", link.end.peer, ", ");
  switch (shared.skip_errno) {
    case 0:
      return publisher + (shared.sent + shared.skipped == 0
                              ? "has sent none since this subscriber joined"
                              : "has sent none since the last that this subscriber got");
    case ENOBUFS:
      return concat(publisher, "passes this subscriber by for now. ", refusal_);
    case EMEDIUMTYPE:
      return publisher + "last sent a frame that does not meet this subscriber's needs";
    case EBUSY:
      return publisher +
             "passes this subscriber by, since all that it may borrow is held, forwarded or behind "
             "a fence";
    default:
      return publisher +
             "cannot pass descriptors, since too many lie unread. Raise its limit (ulimit -n)";
  }
}

std::uint64_t SubscriberState::dropped() {
  const Lock lock(mutex_);
  if (!closed_ && has_updates()) {
    std::ignore = apply_updates();
    end_frame_call();
  }
  std::uint64_t count = dropped_on_old_links_ + skipped_;
  for (const auto& link : links_) count += link->dropped();
  return count;
}

bool SubscriberState::at_hold_limit() {
  const Lock lock(mutex_);
  return held_ >= hold_;
}

void SubscriberState::close() {
  const Lock lock(mutex_);
  if (closed_) return;
  // A link that has just come must hear of it too.
  if (has_updates()) std::ignore = apply_updates();
  stop_waits();
  collect_fences();
  while (!links_.empty()) {
    links_.back()->ring.link().subscriber_left = 1;
    ping(links_.back()->end.socket.get());
    drop_link(links_.size() - 1);
  }
  if (free_loans_.size() == loans_.size()) return leave(abi::Notice::close);
  session_->notify(abi::Notice::leaving, id);
  self_ = shared_from_this();
}

}  // namespace tensorheap::detail
