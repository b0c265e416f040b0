#include "stream/group.hpp"

namespace tensorheap::detail {
namespace {

/// A program often keeps its last frame in a variable while it waits for the next. So a member that
/// has asked for more in vain for this long is taken to be done with what it holds.
constexpr Timeout idle_means_done = std::chrono::seconds(1);

}  // namespace

bool Group::served() const {
  return std::ranges::any_of(members_.all(), &LinkSender::served, &Member::link);
}

// Sending.

bool Group::has_room(std::uint32_t reserved) {
  serve();
  if (!lossless || !served()) return true;
  if (!waiting_.empty()) return false;
  std::uint64_t room = 0;
  for (const Member& member : members_.all()) {
    LinkSender& link = *member.link;
    if (link.room() <= reserved) link.collect();
    if (link.served() && link.has_room_for_mail()) room += link.room();
  }
  return room > reserved;
}

void Group::offer(const FrameHeader& frame, const FrameBody& body) {
  serve();
  if (waiting_.empty() && place(frame, body)) return;
  if (!lossless || !served()) return count_dropped();
  pool_.retain(frame.slot);
  waiting_.emplace_back().assign(frame, body);
}

bool Group::place(const FrameHeader& frame, const FrameBody& body) {
  const auto suits = [&](LinkSender& link) { return link.served() && link.suits(frame.slot); };
  const auto has_room = [&](LinkSender& link) { return link.has_room(0) && suits(link); };
  const auto is_keeping_up = [&](LinkSender& link) {
    return has_room(link) && link.has_room_for_mail();
  };
  Member* member = members_.choose(is_keeping_up);
  if (member == nullptr && !lossless) make_room();
  if (member == nullptr) member = members_.choose(has_room);
  if (member != nullptr) return hand_over(*member, frame, body);
  if (!served() || members_.choose(suits) != nullptr) return false;
  // It was acquired before they joined, and waiting would not make it meet their needs.
  count_dropped();
  return true;
}

bool Group::hand_over(Member& member, const FrameHeader& frame, const FrameBody& body) {
  LinkSender& link = *member.link;
  const std::uint64_t position = link.position();
  members_.give(member, frame.sequence);
  const int fence = frame.fenced ? pool_.fence_of(frame.sequence) : -1;
  if (!link.hand_over(frame, body, fence).value_or(false)) return false;
  if (link.position() != position && link.lent(frame.slot) > 0) remember(link, frame, body);
  return true;
}

void Group::note_queued(const LinkSender& link, const FrameCopy& frame) {
  members_.find(link)->next_sequence = frame.sequence + 1;
  if (link.lent(frame.slot) > 0) remember(link, frame, frame.body());
  for (const Member& member : members_.all()) {
    if (member.link != &link) superseded_.emplace_back(member.link, frame.sequence);
  }
  const auto waiting = std::ranges::find(waiting_, frame.sequence, &FrameCopy::sequence);
  if (waiting == waiting_.end()) return;
  pool_.release(waiting->slot);
  waiting_.erase(waiting);
}

bool Group::is_superseded(const LinkSender& link, const FrameCopy& frame) const {
  return std::ranges::count(superseded_, std::pair(&link, frame.sequence)) != 0;
}

void Group::remember(const LinkSender& link, const FrameHeader& frame, const FrameBody& body) {
  Sent& sent = sent_[&link];
  if (sent.size() <= frame.slot) sent.resize(pool_.size());
  std::vector<FrameCopy>& frames = sent[frame.slot];
  // A buffer is on a link more than once only if it was forwarded more than once.
  const std::size_t lent = link.lent(frame.slot);
  if (frames.size() < lent) {
    frames.emplace_back();
  } else if (frames.size() > 1) {
    frames.erase(frames.begin(), frames.end() - static_cast<std::ptrdiff_t>(lent - 1));
    frames.emplace_back();
  }
  frames.back().assign(frame, body);
}

/// A `latest` group drops the oldest frame that any member has queued.
void Group::make_room() {
  LinkSender* stalest = nullptr;
  std::uint64_t oldest = 0;
  for (const Member& member : members_.all()) {
    LinkSender& link = *member.link;
    if (!link.served() || link.queued() == 0) continue;
    if (link.has_room(0)) return;
    const FrameCopy* frame = oldest_queued(link);
    const std::uint64_t sequence = frame != nullptr ? frame->sequence : 0;
    if (stalest == nullptr || sequence < oldest)
      std::tie(stalest, oldest) = std::pair(&link, sequence);
  }
  while (stalest != nullptr && stalest->served() && !stalest->has_room(0) &&
         stalest->queued() > 0) {
    stalest->drop_oldest();
  }
}

void Group::count_dropped() {
  if (lossless) ++lost_;
  const auto& all = members_.all();
  auto member = std::ranges::find_if(all, &LinkSender::served, &Member::link);
  if (member == all.end()) member = all.begin();
  if (member != all.end()) member->link->count_missed(1);
}

// Taking frames back.

FrameCopy* Group::oldest_queued(const LinkSender& link) {
  Sent& sent = sent_[&link];
  const std::size_t slot = link.queued_slot(link.queued() - 1).value_or(abi::max_slots);
  if (slot >= sent.size() || sent[slot].empty()) return nullptr;
  std::size_t later = 0;
  for (std::uint64_t age = 0; sent[slot].size() > 1 && age + 1 < link.queued(); ++age) {
    later += link.queued_slot(age) == slot ? 1 : 0;
  }
  return later < sent[slot].size() ? &sent[slot][sent[slot].size() - 1 - later] : nullptr;
}

std::optional<FrameCopy> Group::take_back(LinkSender& link) {
  const FrameCopy* oldest = oldest_queued(link);
  if (oldest == nullptr || link.lent(oldest->slot) == 0) {
    link.drop_oldest();
    return std::nullopt;
  }
  std::optional<FrameCopy> frame = *oldest;
  pool_.retain(frame->slot);
  if (!link.take_oldest_back()) {
    pool_.release(frame->slot);
    return std::nullopt;
  }
  std::vector<FrameCopy>& frames = sent_[&link][frame->slot];
  frames.erase(frames.begin() + (oldest - frames.data()));
  if (!is_superseded(link, *frame)) return frame;
  pool_.release(frame->slot);
  return std::nullopt;
}

void Group::wait_for_member(const FrameCopy& frame) {
  waiting_.insert(std::ranges::upper_bound(waiting_, frame.sequence, {}, &FrameCopy::sequence),
                  frame);
}

void Group::take_queue_back(LinkSender& link) {
  while (link.queued() > 0 && !link.broken()) {
    if (const auto frame = take_back(link)) wait_for_member(*frame);
  }
}

void Group::remove(LinkSender& link) {
  link.collect();
  // Only a lossless group's frames may come out of order.
  if (lossless) take_queue_back(link);
  const std::uint64_t left_in_queue = link.queued();
  const Sent sent = std::move(sent_[&link]);
  sent_.erase(&link);
  members_.remove(link);
  const auto forget = [&] {
    std::erase_if(superseded_, [&](const auto& one) { return one.first == &link; });
  };
  if (!lossless) {
    forget();
    for (std::uint64_t count = 0; count < left_in_queue; ++count) count_dropped();
    return;
  }
  const bool died = !link.left_unread();
  for (std::uint32_t slot = 0; slot < sent.size(); ++slot) {
    const std::size_t held = std::min<std::size_t>(link.lent(slot), sent[slot].size());
    for (FrameCopy frame : std::span(sent[slot]).last(held)) {
      if (is_superseded(link, frame)) continue;
      if (died && (std::exchange(frame.marks, abi::redelivered) & abi::redelivered) != 0) {
        count_dropped();
      } else {
        pool_.retain(slot);
        wait_for_member(frame);
      }
    }
  }
  forget();
}

void Group::serve() {
  members_.collect();
  for (const Member& member : members_.all()) {
    LinkSender& link = *member.link;
    if (link.served() || link.queued() == 0) continue;
    if (lossless) take_queue_back(link);
    while (link.queued() > 0 && !link.broken()) link.drop_oldest();
  }
  while (!waiting_.empty()) {
    const FrameCopy& frame = waiting_.front();
    if (!served()) {
      count_dropped();
    } else if (!place(frame, frame.body())) {
      break;
    }
    pool_.release(frame.slot);
    waiting_.pop_front();
  }
  if (members_.all().size() > 1) move_to_free_members();
}

void Group::move_to_free_members() {
  // Each member gets a publisher's frames in order.
  const auto keeps_order = [this](const Members::Move& move) {
    const FrameCopy* frame = oldest_queued(*move.from->link);
    return frame != nullptr && frame->sequence >= move.to->next_sequence &&
           move.to->link->suits(frame->slot);
  };
  for (std::size_t moves = 0; moves < members_.all().size(); ++moves) {
    const auto move = members_.find_move(keeps_order);
    if (!move) return;
    const auto frame = take_back(*move->from->link);
    if (!frame) continue;
    if (hand_over(*move->to, *frame, frame->body())) {
      pool_.release(frame->slot);
    } else {
      wait_for_member(*frame);
    }
  }
}

// Waiting.

bool Group::done() {
  for (const Member& member : members_.all()) member.link->collect();
  serve();
  if (!lossless) return true;
  bool holds = false;
  bool works = !waiting_.empty();
  for (const Member& member : members_.all()) {
    const LinkSender& link = *member.link;
    if (link.lent() == 0) continue;
    holds = true;
    works = works || link.queued() > 0 || !Members::wants_work(link);
  }
  if (works || !holds) {
    idle_since_ns_ = 0;
    return !works;
  }
  if (idle_since_ns_ == 0) idle_since_ns_ = monotonic_ns();
  return Timeout(monotonic_ns() - idle_since_ns_) >= idle_means_done;
}

void Group::arm(WatchList& list, bool finishing) const {
  members_.arm(list);
  // Nothing announces that a member's socket has room again, or that it has been idle for long.
  const auto has_room = [](const LinkSender* link) { return link->served() && link->has_room(0); };
  if (finishing ||
      (!waiting_.empty() && std::ranges::any_of(members_.all(), has_room, &Member::link))) {
    list.look_again_in(descriptor_retry);
  }
}

bool Group::any_hung_up() {
  // Less than it takes a process to die, and enough to keep the system calls out of a fast stream.
  constexpr std::int64_t between_looks_ns = 100'000;
  if (!lossless) return false;
  const std::int64_t now = monotonic_ns();
  if (now - looked_ns_ < between_looks_ns) return false;
  looked_ns_ = now;
  return std::ranges::any_of(members_.all(), [](const Member& member) {
    return member.link->lent() > 0 && hung_up(member.link->end().socket.get());
  });
}

void Group::mark_needed(std::vector<bool>& slots) const {
  for (const FrameCopy& frame : waiting_) slots[frame.slot] = true;
  for (const Member& member : members_.all()) {
    for (std::uint32_t slot = 0; lossless && slot < slots.size(); ++slot) {
      if (member.link->lent(slot) > 0) slots[slot] = true;
    }
  }
}

std::string Group::describe() const {
  std::vector<std::string> parts;
  for (const Member& member : members_.all()) {
    const LinkSender& link = *member.link;
    parts.push_back(concat(link.end().peer, " has ", link.queued(), " frames queued and holds ",
                           link.lent() - link.queued()));
  }
  if (!waiting_.empty()) parts.push_back(concat(waiting_.size(), " wait for a member"));
  return "in a lossless group, " + join(parts, "; ");
}

}  // namespace tensorheap::detail
