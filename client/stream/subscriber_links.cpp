// SubscriberState: its start and end, links that come and go, and its part in waiting.
#include <fnmatch.h>

#include "stream/process_endpoints.hpp"
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {

Result<std::shared_ptr<SubscriberState>> SubscriberState::open(
    const std::shared_ptr<Session>& session, std::string_view name,
    const SubscribeOptions& options) {
  if (options.pattern) TH_TRY(session->check_daemon_knows("patterns"));
  if (!options.group.empty()) TH_TRY(session->check_daemon_knows("groups"));
  TH_ASSIGN(Place place, enter_as({}, session, name, options));
  auto state = std::make_shared<SubscriberState>(std::move(place), options);
  TH_TRY(state->start());
  add_process_endpoint(state);
  return state;
}

Result<Endpoint::Place> SubscriberState::enter_as(const Role& role,
                                                  const std::shared_ptr<Session>& session,
                                                  std::string_view name,
                                                  const SubscribeOptions& options) {
  wire::Draft draft;
  auto request = draft.subscribe_request(name, options);
  return enter(session, "Subscribe", draft, request, role);
}

Result<> SubscriberState::start() {
  Result<> fetched = fetch_first_updates();
  // The daemon links a pattern to as many streams as fit. A newcomer gets all of them or none.
  if (fetched && is_pattern_ && (is_shortage(refusal_code_) || refusal_code_ == Code::too_large)) {
    fetched = fail(refusal_code_, refusal_);
  }
  if (!fetched) close();
  return fetched;
}

SubscriberState::SubscriberState(Place place, const SubscribeOptions& options)
    : Endpoint(std::move(place), options.wait),
      hold_(options.hold),
      promised_(options.depth + options.hold),
      lossless_(options.policy == Policy::lossless),
      is_pattern_(options.pattern),
      endless_(options.pattern),
      is_member_(!options.group.empty()) {
  for (std::uint32_t index = 0; index < hold_; ++index) loans_.emplace_back(*this, index);
  for (Loan& loan : loans_) free_loans_.push_back(&loan);
}

[[gnu::noinline]] Result<> SubscriberState::apply_updates() {
  mark_updates_seen();
  EndpointUpdate update = take_update();
  for (LinkEnd& link : update.links) {
    if (link.claim()) add_link(std::move(link), update.missed_links);
  }
  any_may_be_over_ = true;
  choose_path();
  for (const std::uint64_t link : update.missed_links) session_->notify(abi::Notice::drained, link);
  skipped_ = update.skipped;
  // A new link settles an earlier refusal, but a pattern's may be about another stream.
  if (update.error && (is_pattern_ || !update.linked_since_error)) {
    refusal_ = update.error->message;
    refusal_code_ = update.error->code;
    // One publisher that cannot serve it must not end its loop over the others. But a lossless
    // subscriber has to know that it misses frames.
    const auto is_another = [](const auto& link) {
      return link->end.shared_stream && !link->over();
    };
    if (lossless_ || !(is_pattern_ || std::ranges::any_of(links_, is_another))) {
      pending_error_ = std::move(update.error);
    }
  }
  if (update.stuck) return Failure(*update.stuck);
  return {};
}

void SubscriberState::add_link(LinkEnd link, std::vector<std::uint64_t>& missed) {
  // A daemon of revision 0 does not say.
  if (link.stream.empty()) link.stream = name;
  // Of publishers that have come and gone unheard, those being drained are kept.
  std::size_t ended = 0;
  std::erase_if(links_, [&](const std::shared_ptr<LinkReceiver>& old) {
    if (link.policy != Policy::latest || old->end.stream != link.stream || !old->over() ||
        ++ended <= link.ended_to_keep()) {
      return false;
    }
    const abi::Link& shared = old->ring.link();
    dropped_on_old_links_ += shared.sent + shared.skipped - shared.received;
    missed.push_back(old->end.id);
    return true;
  });
  links_.push_back(std::make_shared<LinkReceiver>(std::move(link), changes_));
  busy_links_.clear();
  ended_ = false;
  // What a pattern or a shared stream was refused is about another publisher.
  if (endless_ || links_.back()->end.shared_stream) return;
  pending_error_.reset();
  refusal_.clear();
}

[[gnu::noinline]] Result<bool> SubscriberState::take_unusual(LinkReceiver& link, Loan& loan) {
  Result<bool> taken = link.take(loan, marks_to_leave_);
  if (!taken && taken.error().code == Code::out_of_fds && link.still_queued(loan)) {
    close_idle_descriptors(this);
    taken = link.take(loan, marks_to_leave_);
  }
  if (!taken && !link.still_queued(loan) && passes_over(link, loan, taken.error())) return false;
  // The budget has one descriptor for each held buffer, and little room for their fences.
  constexpr std::uint32_t many_frames = 8;
  if (taken.value_or(false) && loan.fence && held_ >= many_frames &&
      Fence::check(loan.fence.get()).value_or(false) && Fence::failure_of(loan.fence.get()) == 0) {
    loan.fence.reset();
  }
  return taken;
}

void SubscriberState::note_end(const LinkReceiver& link) {
  if (endless_) return;
  if (!link.end.shared_stream) {
    end_untold_ = link.finished();
  } else {
    // Links are drained in another order than their publishers ended in.
    const std::uint64_t said = link.ring.link().ended_ns;
    last_end_ = std::max(last_end_, {said != 0 ? said : monotonic_ns(), link.finished()});
    end_untold_ = links_.empty() && std::exchange(last_end_, {}).second;
  }
  ended_ = end_untold_ && links_.empty();
}

void SubscriberState::drop_link(std::size_t index) {
  const std::shared_ptr<LinkReceiver> link = links_[index];
  links_.erase(links_.begin() + static_cast<std::ptrdiff_t>(index));
  busy_links_.clear();
  any_may_be_over_ = true;
  note_end(*link);
  choose_path();
  dropped_on_old_links_ += link->dropped();
  link->forget_buffers();
  if (!closed_) session_->notify(abi::Notice::drained, link->end.id);
  // Another thread may be asleep on it.
  wake_futex_sleepers(link->ring.link());
  for (Loan* loan : free_loans_) loan->link.reset();
  ++changes_;
}

void SubscriberState::review_budget() {
  bool any_over = false;
  for (const auto& link : links_) {
    if (link->over() && std::exchange(any_over, true)) link->leave_budget();
  }
}

void SubscriberState::read_sockets() {
  // What is stuck is reported by the next call.
  std::ignore = apply_updates();
  for (const auto& link : links_) link->read_socket();
  any_may_be_over_ = true;
}

void SubscriberState::arm(WatchList& list) {
  collect_fences();
  any_may_be_over_ = true;
  if (is_member_) want_work_if_idle();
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
  if (pending && !closed_ && (loan.given || keeps_fenced_ || (!loan.returned && !link.over()))) {
    loan.fence.reset();
    fenced_.push_back(&loan);
    choose_path();
    ++changes_;
    for (const auto& each : links_) wake_futex_sleepers(each->ring.link());
    return false;
  }
  if (pending) leave_fence_with_daemon(loan);
  if (!loan.returned) {
    loan.spoiled = loan.spoiled || pending;
    link.give_back(loan);
  }
  link.end_loan(loan);
  loan.return_fence = {};
  return true;
}

void SubscriberState::leave_fence_with_daemon(Loan& loan) {
  // The loan stays counted until the link goes, which is after the daemon has read the note.
  if (loan.given &&
      session_->note_fence(loan.link->end.id, loan.frame.slot, loan.return_fence.fd())) {
    loan.given = false;
  }
}

void SubscriberState::collect_fences() {
  if (fenced_.empty()) return;
  std::erase_if(fenced_, [&](Loan* loan) {
    const bool signalled = loan->return_fence.signalled();
    if (!signalled && !closed_) return false;
    if (!signalled) leave_fence_with_daemon(*loan);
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

bool SubscriberState::reads(const std::string& stream) const {
  return is_pattern_ ? fnmatch(name.c_str(), stream.c_str(), 0) == 0 : !endless_ && name == stream;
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
  if (held_ >= hold_) {
    return concat("this subscriber holds ", held_,
                  " frames, which is its hold, and waits for a service's worker to let go of one");
  }
  if (is_worker_)
    return links_.empty() ? "it has no caller" : "no caller has a call for this worker";
  if (links_.empty() && refusal_.empty()) {
    return endless_ ? "no stream matches. See `tensorheap streams`"
                    : "it has no publisher. See `tensorheap streams`";
  }
  if (links_.empty()) return "this subscriber is not served until that is possible: " + refusal_;
  if ((is_pattern_ || links_.back()->end.shared_stream) && !refusal_.empty())
    return "the publishers that serve it have sent none. Another was last refused thus: " +
           refusal_;
  if (is_member_) return "no publisher has had a frame for this member of the group";
  if (links_.size() > 1) return concat("none of its ", links_.size(), " publishers has sent one");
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
  return held_ >= hold_ && !awaits_calls();
}

bool SubscriberState::connected() {
  const Lock lock(mutex_);
  if (closed_) return false;
  // A death shows only on the sockets while the daemon is down.
  read_sockets();
  end_frame_call();
  return !std::ranges::all_of(links_, &LinkReceiver::over);
}

std::optional<Layout> SubscriberState::layout() {
  const Lock lock(mutex_);
  if (closed_) return std::nullopt;
  if (has_updates()) std::ignore = apply_updates();
  end_frame_call();
  const bool any_live = !std::ranges::all_of(links_, &LinkReceiver::over);
  std::optional<Layout> common;
  for (const auto& link : links_) {
    if (link->over() && (any_live || !link->has_frame())) continue;
    if (!link->end.layout || (common && *common != *link->end.layout)) return std::nullopt;
    common = link->end.layout;
  }
  return common;
}

void SubscriberState::close() {
  const Lock lock(mutex_);
  if (closed_) return;
  // A link that has just come must hear of it too.
  if (has_updates()) std::ignore = apply_updates();
  stop_waits();
  collect_fences();
  while (!links_.empty()) {
    links_.back()->ring.link().subscriber_left = abi::left;
    ping(links_.back()->end.socket.get());
    drop_link(links_.size() - 1);
  }
  if (free_loans_.size() == loans_.size()) return leave(abi::Notice::close);
  session_->notify(abi::Notice::leaving, id);
  self_ = shared_from_this();
}

}  // namespace tensorheap::detail
