// LinkSender: introducing buffers and sending fences, within two bounds. The subscriber has
// descriptors for only so many buffers, its window, so the least used one makes way for a new one.
// And only so many descriptors may lie unread.
#include "layout/fit.hpp"
#include "stream/link_sender.hpp"

namespace tensorheap::detail {
namespace {

constexpr std::size_t max_fds_per_mail = 32;
constexpr std::size_t max_bytes_per_mail = 16 << 10;
/// A socket holds about 270 small packets.
constexpr std::size_t max_unread_mails = 200;

/// As the kernel counts them while they are unread. Memory that has no fds of its own travels in a
/// socket, which counts as well as what is in it.
std::uint32_t fds_of(const FramePool::Slot& slot) {
  if (!slot.buffer) return 1;
  const std::uint32_t fds = std::max(slot.buffer->description().fd_count, 1U);
  return slot.buffer->memory().capabilities().has_fds ? fds : 2 * fds;
}

}  // namespace

std::optional<std::string> LinkSender::unmet_need(const Description& buffer) const {
  return buffer.unmet(terms_.needs);
}

LinkSender::Knowledge LinkSender::knowledge_of(std::uint32_t slot) {
  if (slot >= places_.size()) places_.resize(pool_.size());
  Knowledge& knowledge = places_[slot].knowledge;
  if (knowledge != Knowledge::unknown) return knowledge;
  if (!pool_[slot].buffer) return Knowledge::unsuitable;
  // It may have been acquired from the pool that this subscriber's needs have since replaced.
  const MappedBuffer& buffer = *pool_[slot].buffer;
  if (unmet_need(buffer.description()) ||
      (end_.revision == 0 && needs_revision_1(buffer.bounds()))) {
    knowledge = Knowledge::unsuitable;
  }
  return knowledge;
}

std::size_t LinkSender::cost_of(std::uint32_t slot, bool fenced) {
  return (knowledge_of(slot) == Knowledge::unknown ? fds_of(pool_[slot]) : 0) + (fenced ? 1 : 0);
}

std::size_t LinkSender::unread_limit(std::uint32_t slot) const {
  const std::uint32_t shares = abi::unread_share(end_.depth);
  // Room for the queue twice over, so that sending it again is seldom needed.
  const std::size_t ample = std::size_t{2} * (shares + end_.hold) * (fds_of(pool_[slot]) + 1);
  // It keeps every buffer, and reads all its Mail at once.
  if (end_.revision == 0) return ample + std::size_t{pool_.size()} * fds_of(pool_[slot]) + 128;
  const std::uint32_t all_shares = std::max(shares_of_user_->load(), shares_of_publisher_);
  return static_cast<std::size_t>(
      std::min<std::uint64_t>({ample, lowered_limit_, unread_fds_of_user_ * shares / all_shares}));
}

std::size_t LinkSender::window() const {
  if (end_.revision == 0) return abi::max_slots;
  return std::size_t{end_.depth} + end_.hold + terms_.forwarded + ring_.link().spare_buffers;
}

void LinkSender::forget(std::uint32_t slot) {
  Place& place = places_[slot];
  if (introduced_.erase(slot) > 0) {
    to_retire_.push_back(slot);
    has_more_to_say_ = true;
    mail_.mark_stale(place.mail, place.fds);
  }
  place.knowledge = Knowledge::unknown;
}

void LinkSender::retire(std::span<const std::uint32_t> slots) {
  for (const std::uint32_t slot : slots) {
    if (slot < places_.size()) forget(slot);
  }
}

void LinkSender::forget_least_used(std::size_t most, std::span<const std::uint32_t> except) {
  std::vector<std::uint32_t> idle;
  for (const std::uint32_t slot : introduced_) {
    const Place& place = places_[slot];
    if (place.lent + place.behind_fences == 0 && std::ranges::count(except, slot) == 0) {
      idle.push_back(slot);
    }
  }
  const auto excess = static_cast<std::ptrdiff_t>(std::min(idle.size(), most));
  std::ranges::nth_element(idle, idle.begin() + excess, {},
                           [&](std::uint32_t slot) { return places_[slot].last_used; });
  for (const std::uint32_t slot : std::span(idle).first(excess)) forget(slot);
}

bool LinkSender::shed_unread() {
  mail_.refresh();
  // A frame or two must still fit.
  constexpr std::size_t least = 6;
  if (!mail_.can_take_back() || mail_.unread_fds() <= least) return false;
  lowered_limit_ = std::max(mail_.unread_fds() / 2, least);
  requeue(1);
  has_more_to_say_ = true;
  return true;
}

[[gnu::noinline]] Result<bool> LinkSender::send_mail(std::span<const std::uint32_t> slots,
                                                     int fence) {
  auto sent = try_send_mail(slots, fence);
  // The shares are only an estimate: the user's other programs leave descriptors unread too.
  if (!sent && sent.error().code == Code::out_of_fds && make_room_(*this)) {
    sent = try_send_mail(slots, fence);
  }
  return sent;
}

Result<bool> LinkSender::try_send_mail(std::span<const std::uint32_t> slots, int fence) {
  wire::Draft draft;
  std::vector<wire::Introduction*> entries;
  std::vector<std::uint32_t> added;
  std::vector<UniqueFd> owned;
  std::vector<int> fds;
  std::size_t bytes = 0;
  for (const std::uint32_t slot : slots) {
    if (fds.size() >= max_fds_per_mail || bytes >= max_bytes_per_mail) break;
    if (knowledge_of(slot) != Knowledge::unknown || std::ranges::count(added, slot) > 0) continue;
    TH_TRY(pool_[slot].buffer->lend_fds(fds, owned));
    wire::Introduction& entry = *entries.emplace_back(draft.make<wire::Introduction>());
    entry.slot = slot;
    entry.buffer = draft.buffer(pool_[slot].buffer->description());
    entry.given = static_cast<int>(pool_[slot].given && end_.revision >= 1);
    bytes += protobuf_c_message_get_packed_size(&entry.base);
    added.push_back(slot);
  }
  // The window may have shrunk. Those of `slots` that are known already must stay so, since a frame
  // is about to be sent in one.
  if (const std::size_t wanted = introduced_.size() + added.size(); wanted > window()) {
    forget_least_used(wanted - window(), slots);
  }

  auto mail = wire::blank<wire::Mail>();
  draft.list(mail.n_buffers, mail.buffers, entries);
  mail.n_retired = to_retire_.size();
  mail.retired = to_retire_.data();
  if (fence >= 0) {
    mail.fence = ring_.position() + 1;
    fds.push_back(fence);
  }
  if (fds.empty() && to_retire_.empty()) return true;
  auto sent = mail_.send(mail, fds, owned.size());
  if (!sent && sent.error().code == Code::closed) {
    read_socket();
    out_of_service_ = true;
    return false;
  }
  if (!sent) unread_fds_of_user_ = unread_fds_for_streams();
  if (!sent.value_or(false)) return sent;
  to_retire_.clear();
  for (const std::uint32_t slot : added) {
    Place& place = places_[slot];
    place.knowledge = Knowledge::introduced;
    place.fds = static_cast<std::uint8_t>(fds_of(pool_[slot]));
    place.mail = mail_.sent();
    place.last_used = ring_.position();
    introduced_.insert(slot);
    if (end_.revision >= 1) note_in_driver_loans(slot);
  }
  return true;
}

void LinkSender::note_in_driver_loans(std::uint32_t slot) {
  abi::DriverLoans& loans = end_.driver_loans();
  if (pool_[slot].given && loans.slots <= slot) loans.slots = slot + 1;
  if (slot < loans.slots) loans.buffer_ids[slot] = pool_[slot].given ? pool_[slot].id : 0;
}

[[gnu::noinline]] Result<bool> LinkSender::hand_over_with_mail(const FrameHeader& frame,
                                                               const FrameBody& body, int fence) {
  if (lossless()) {
    if (!served() || !has_room(0) || !suits(frame.slot)) return false;
    TH_ASSIGN(const bool sent, send_ahead(frame.slot, fence));
    if (!sent) return false;
  }
  // Even if the subscriber has just left. Its queue is then taken back for others, not dropped.
  enqueue(frame, body, fence);
  return true;
}

void LinkSender::adopt(const FrameCopy& frame) {
  if (frame.slot >= places_.size()) places_.resize(pool_.size());
  note_in_driver_loans(frame.slot);
  push(frame.header(), frame.body());
}

[[gnu::noinline]] bool LinkSender::within_unread_limit() {
  mail_.refresh();
  const std::uint32_t like_the_next = queued_slot(0).value_or(0);
  return mail_.unread_fds() + fds_of(pool_[like_the_next]) <= unread_limit(like_the_next) &&
         mail_.unread_mails() < max_unread_mails;
}

std::vector<std::uint32_t> LinkSender::with_likely_next(std::uint32_t slot) {
  // Free buffers go along while the window has space, which saves packets. For a subscriber that is
  // far behind they also displace idle ones, since a deep queue would overflow its socket.
  constexpr std::size_t far_behind = 16;
  const bool displaces = mail_.unread_mails() >= far_behind && !mail_.can_take_back();
  const std::size_t limit = unread_limit(slot) / (displaces ? 1 : 2);
  std::vector<std::uint32_t> slots{slot};
  const auto has_space = [&] {
    return slots.size() < max_fds_per_mail &&
           (displaces ? lent_ : introduced_.size()) + slots.size() < window() &&
           mail_.unread_fds() + (slots.size() + 1) * fds_of(pool_[slot]) <= limit;
  };
  if (knows(slot)) return slots;
  const auto& free = pool_.free_slots();
  for (auto next = free.rbegin(); next != free.rend() && has_space(); ++next) {
    if (*next != slot && knowledge_of(*next) == Knowledge::unknown) slots.push_back(*next);
  }
  return slots;
}

[[gnu::noinline]] Result<bool> LinkSender::introduce_within_limit(std::uint32_t slot) {
  mail_.refresh();
  // The frame may come with a fence, and sending does not wait. The subscriber reads only the Mail
  // of frames that are queued, so with none queued there is nothing to wait for.
  const bool over_limit = mail_.unread_fds() + cost_of(slot, false) > unread_limit(slot);
  if (over_limit) ring_.refresh();
  if (over_limit && ring_.queued() > 0) return false;
  if (knowledge_of(slot) != Knowledge::unknown) return true;
  return send_mail(with_likely_next(slot), -1);
}

[[gnu::noinline]] bool LinkSender::send_ahead_or_skip(std::uint32_t slot, int fence) {
  if (knowledge_of(slot) == Knowledge::unsuitable) return skip(EMEDIUMTYPE);
  if (lossless() ? !knows(slot) || ring_.queued() >= end_.capacity : !has_room(0)) {
    return skip(EBUSY);
  }
  if (lossless()) {
    // Only retirements are left to send, and they can wait.
    std::ignore = send_mail({&slot, 1}, -1);
  } else {
    mail_.refresh();
    const std::size_t cost = cost_of(slot, fence >= 0);
    const bool too_much =
        mail_.unread_fds() + cost > unread_limit(slot) || mail_.unread_mails() >= max_unread_mails;
    // Retired buffers that lie unread stay in memory.
    const bool stale = mail_.can_take_back() ? 2 * mail_.stale_fds() > mail_.unread_fds()
                                             : mail_.stale_fds() >= pool_.size();
    const bool backed_up = mail_.unread_mails() > 0 && (too_much || stale);
    const std::size_t most = fds_of(pool_[slot]) + (fence >= 0 ? 1 : 0);
    if (backed_up && mail_.can_take_back()) requeue(most);
    Result<bool> sent = false;
    if (!backed_up || mail_.can_take_back() || cost == 0) {
      sent = send_mail(with_likely_next(slot), fence);
    }
    if (!sent.value_or(false) && mail_.can_take_back() && mail_.unread_mails() > 0) {
      // The kernel has less room than was thought, and the newest frame matters most.
      requeue(unread_limit(slot));
      sent = send_mail({&slot, 1}, fence);
    }
    if (!sent.value_or(false) && (fence >= 0 || !knows(slot))) {
      if (end_.revision >= 1) drop_queue();
      return skip(sent ? EAGAIN : ETOOMANYREFS);
    }
  }
  if (end_.revision >= 1 && ring_.link().skip_errno != 0) ring_.link().skip_errno = 0;
  has_more_to_say_ = !to_retire_.empty();
  return true;
}

void LinkSender::requeue(std::size_t fds_to_spare) {
  abi::Word32& requeueing = ring_.link().requeueing;
  requeueing |= 1;
  std::vector<FrameCopy> frames = ring_.take_queue();
  std::erase_if(frames, [&](const FrameCopy& frame) { return lent(frame.slot) == 0; });
  for (const std::uint32_t slot : mail_.take_back()) {
    introduced_.erase(slot);
    places_[slot].knowledge = Knowledge::unknown;
    to_retire_.push_back(slot);
  }
  std::ranges::sort(to_retire_);
  to_retire_.erase(std::ranges::unique(to_retire_).begin(), to_retire_.end());
  if (pool_.pending_fences() > 0) pool_.collect_fences();
  const auto fence_of = [&](const FrameCopy& frame) {
    return frame.fenced ? pool_.fence_of(frame.sequence) : -1;
  };

  // The newest frames that fit. A deep queue leaves some room, so as not to do this for each frame.
  std::size_t first = frames.size();
  std::vector<std::uint32_t> slots;
  for (std::size_t fds = 0, fences = 0; first > 0; --first) {
    const FrameCopy& frame = frames[first - 1];
    const std::size_t limit = unread_limit(frame.slot);
    fences += fence_of(frame) >= 0 ? 1 : 0;
    fds += cost_of(frame.slot, fence_of(frame) >= 0);
    if (fds + std::max(fds_to_spare, limit / 32) > limit || fences > max_unread_mails / 2) break;
  }
  for (std::size_t at = first; at < frames.size(); ++at) slots.push_back(frames[at].slot);

  for (std::size_t at = 0; at < frames.size(); ++at) {
    FrameHeader header = frames[at].header();
    const int fence = fence_of(frames[at]);
    header.fenced = fence >= 0;
    const bool kept = at >= first && knowledge_of(header.slot) != Knowledge::unsuitable &&
                      ((knows(header.slot) && fence < 0) ||
                       try_send_mail(std::span(slots).subspan(at - first), fence).value_or(false));
    if (kept) {
      ring_.unskip();
      push(header, frames[at].body());
    }
    // Its old place in the queue.
    if (places_[header.slot].lent > 0) take_back(header.slot);
  }
  ++requeueing;
}

}  // namespace tensorheap::detail
