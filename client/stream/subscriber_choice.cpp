// SubscriberState: which link the next frame comes from, when there is not just one.
#include "stream/subscriber_state.hpp"

namespace tensorheap::detail {
namespace {

/// Up to this many links, looking at all of them costs next to nothing.
constexpr std::size_t few_links = 8;

}  // namespace

[[gnu::noinline]] Result<Loan*> SubscriberState::take_from_any_link(bool would_wait) {
  if (closed_) return fail(Code::closed, "the subscriber is closed");
  // A frame waits for those calls to end, but the end of the stream and errors need no room.
  const bool waits_for_calls = held_ >= hold_ && awaits_calls();
  if (would_wait && held_ >= hold_ && !waits_for_calls) return fail_at_hold_limit();
  // Frames that are here already come before the failure to receive another link.
  const Result<> updated = has_updates() ? apply_updates() : Result<>();
  collect_fences();
  // A frame can be dropped between finding and taking it.
  for (int tries = 0; tries < 8; ++tries) {
    const auto found = find_frame();
    if (!found) break;
    if (waits_for_calls && held_ >= hold_) return nullptr;
    if (held_ >= hold_) return fail_at_hold_limit();
    auto taken = take_from(links_[*found]);
    const bool left =
        taken && *taken == nullptr && (free_loan().frame.marks & marks_to_leave_) != 0;
    // A frame that was left begins the next batch.
    if (any_may_be_over_ || left) next_link_ = *found + (left ? 0 : 1);
    if (!taken || *taken != nullptr || left) return taken;
  }
  // The end of a stream is told once, even if the next publisher is there already.
  if (!std::exchange(end_untold_, false)) {
    TH_TRY(updated);
    if (pending_error_) return Failure(*std::exchange(pending_error_, std::nullopt));
    if (is_member_ && held_ < hold_) want_work(true);
    if (!ended_)
      return links_.empty() && session_->lost() ? session_->fail_lost() : Result<Loan*>();
  }
  choose_path();
  return fail(Code::end_of_stream, "the stream ", quote(name), " has ended");
}

std::optional<std::size_t> SubscriberState::find_frame() {
  if (!any_may_be_over_) return find_among_many();
  // A link that has ended comes before its successor, so that a restarted publisher's frames follow
  // the old one's.
  bool any_over = false;
  std::int64_t room = 0;
  for (std::size_t index = 0; index < links_.size() && !end_untold_;) {
    LinkReceiver& link = *links_[index];
    // Before looking at the queue, since the publisher says so only after its last frame.
    if (!link.over()) {
      ++index;
      continue;
    }
    if (!link.has_frame()) {
      drop_link(index);
      continue;
    }
    if (has_successor(index)) return index;
    // Other publishers may have been given its descriptors. Only so many ended links can therefore
    // take turns. Of the rest, those that have some open are drained first, and the others wait.
    room =
        std::exchange(any_over, true) ? room - link.end.depth - hold_ : buffers_for_ended_links();
    link.must_wait = room < 0;
    if (link.must_wait && link.open_fds() > 0) return index;
    ++index;
  }
  if (endless_ && !any_over && links_.size() > few_links) {
    any_may_be_over_ = false;
    return find_among_many();
  }
  for (std::size_t step = 0; step < links_.size() && !end_untold_; ++step) {
    const std::size_t index = (next_link_ + step) % links_.size();
    if (!links_[index]->must_wait && links_[index]->has_frame()) return index;
  }
  return std::nullopt;
}

bool SubscriberState::has_successor(std::size_t index) const {
  const LinkEnd& ended = links_[index]->end;
  return std::ranges::any_of(std::span(links_).subspan(index + 1), [&](const auto& later) {
    return later->end.stream == ended.stream && !(later->end.shared_stream && ended.shared_stream);
  });
}

std::optional<std::size_t> SubscriberState::find_among_many() {
  constexpr std::size_t at_a_time = 4;
  const std::size_t count = links_.size();
  const auto next = [count](std::size_t& index) {
    if (index >= count) index = 0;
    return index++;
  };
  const auto found = [this](std::size_t index) {
    std::erase(busy_links_, index);
    if (busy_links_.size() == at_a_time) busy_links_.erase(busy_links_.begin());
    busy_links_.push_back(index);
    return index;
  };
  // A pattern has no end to report, so there is no hurry to see a link's.
  any_may_be_over_ = links_[next(next_to_check_)]->over();
  // The busy links are looked at between every few of the others. So their frames wait for no look
  // at all of those, and each of those still gets its turn.
  for (std::size_t looked = 0; looked < count; looked += at_a_time) {
    for (std::size_t step = 0; step < at_a_time; ++step) {
      const std::size_t index = next(next_link_);
      if (links_[index]->has_frame()) return found(index);
    }
    for (const std::size_t index : busy_links_) {
      if (links_[index]->has_frame()) return found(index);
    }
  }
  return std::nullopt;
}

[[gnu::noinline]] bool SubscriberState::sleep_on_all_links(Lock& lock, Timeout at_most) {
  if (links_.size() < 2 || !fenced_.empty() || held_ >= hold_ || session_->stuck() ||
      !can_sleep_on_links(links_.size())) {
    return false;
  }
  // Another thread may drop one meanwhile.
  const std::vector<std::shared_ptr<LinkReceiver>> links = links_;
  std::vector<ArmedLink> armed;
  armed.reserve(links.size());
  for (const auto& link : links) {
    armed.push_back({&link->ring.link(), link->ring.arm(abi::wake_by_futex)});
    any_may_be_over_ = any_may_be_over_ || link->over();
    if (link->over() || link->has_frame()) return true;
  }
  if (has_updates()) return true;
  lock.unlock();
  sleep_on_links(armed, at_most);
  lock.lock();
  return true;
}

[[gnu::noinline]] void SubscriberState::want_work(bool wants) {
  wants_work_ = wants;
  for (const auto& link : links_) wants ? link->want_work() : link->want_no_work();
}

[[gnu::noinline]] void SubscriberState::want_work_if_idle() {
  if (held_ == 0 && std::ranges::none_of(links_, &LinkReceiver::has_frame)) want_work(true);
}

[[gnu::noinline]] bool SubscriberState::awaits_calls() const {
  return std::ranges::any_of(loans_,
                             [](const Loan& loan) { return loan.held && loan.only_in_calls(); });
}

}  // namespace tensorheap::detail
