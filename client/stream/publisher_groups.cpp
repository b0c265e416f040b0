// PublisherState: its groups and its retained frames, of which a plain stream has neither.
#include "stream/publisher_state.hpp"

namespace tensorheap::detail {

void PublisherState::link_joins(LinkSender& link) {
  Group* group = nullptr;
  if (link.end().group != 0) {
    const auto found =
        std::ranges::find_if(groups_, [&](const Group& one) { return one.is_for(link); });
    group = found != groups_.end() ? &*found : &groups_.emplace_back(link, pool_, counters_->lost);
    group->add(link);
  }
  if (!retainer_ || !link.end().starts_with_retained) return;
  for (const FrameCopy* frame : retainer_->start(link)) {
    if (group != nullptr) group->note_queued(link, *frame);
  }
}

void PublisherState::link_leaves(LinkSender& link) {
  for (Group& group : groups_) {
    if (group.is_for(link)) group.remove(link);
  }
}

void PublisherState::mark_needed(std::vector<bool>& slots) const {
  for (const Group& group : groups_) group.mark_needed(slots);
  if (!retainer_) return;
  for (const FrameCopy& frame : retainer_->frames()) slots[frame.slot] = true;
}

[[gnu::noinline]] void PublisherState::serve_groups() {
  if (groups_.empty()) return;
  for (Group& group : groups_) group.serve();
  groups_.remove_if([](const Group& group) { return group.empty(); });
}

void PublisherState::notice_dead_members() {
  if (std::ranges::any_of(groups_, &Group::any_hung_up)) read_sockets();
}

[[gnu::noinline]] Group* PublisherState::full_group() {
  notice_dead_members();
  Group* full = nullptr;
  for (Group& group : groups_) {
    if (!group.has_room(reserved()) && full == nullptr) full = &group;
  }
  return full;
}

[[gnu::noinline]] void PublisherState::offer_to_groups_and_retain(const FrameHeader& frame,
                                                                  const FrameBody& body) {
  for (Group& group : groups_) group.offer(frame, body);
  if (retainer_) {
    retainer_->add(frame, body);
    // What is stuck is reported by the next call.
    const bool up_to_date = catch_up() && links_late_since_ns_ == 0;
    retainer_->trim(!up_to_date);
  }
  // Last, since a link that it finds must not get the frame both as sent and as retained.
  notice_dead_members();
}

Result<> PublisherState::finish(Timeout timeout) {
  Lock lock(mutex_);
  if (closed_) return {};
  Group* busy = nullptr;
  const auto attempt = [&]() -> Result<bool> {
    TH_TRY(catch_up());
    notice_dead_members();
    busy = nullptr;
    for (Group& group : groups_) {
      if (!group.done()) busy = &group;
    }
    return busy == nullptr;
  };
  finishing_ = true;
  Result<bool> done = attempt();
  if (done && !*done) done = wait(lock, timeout, attempt);
  finishing_ = false;
  if (!done && done.error().code == Code::timeout) {
    done = fail(Code::timeout, "the stream ", quote(name), " has not finished in ",
                human_time(timeout), ": ", busy->describe());
  }
  end_call(lock);
  TH_TRY(done);
  lock.unlock();
  finish();
  return {};
}

}  // namespace tensorheap::detail
