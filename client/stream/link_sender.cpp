// LinkSender: terms, frames that cannot be queued, returns with fences, and the link's end.
#include "stream/link_sender.hpp"

#include <sys/socket.h>

#include "os/unix_socket.hpp"

namespace tensorheap::detail {

LinkSender::LinkSender(LinkEnd link, FramePool& pool, std::uint32_t& changes,
                       std::function<bool(const LinkSender&)> make_room)
    : end_(std::move(link)),
      ring_(end_.mapping.data(), end_.capacity, end_.revision),
      pool_(pool),
      depth_(end_.peer_id != 0 ? end_.capacity : end_.depth),
      gets_every_frame_(end_.group == 0 && end_.peer_id == 0),
      needs_every_frame_(gets_every_frame_ && lossless()),
      mail_(end_),
      changes_(changes),
      make_room_(std::move(make_room)) {
  ++changes_;
}

LinkSender::~LinkSender() {
  // Closing alone would tell the subscriber nothing while a forked child has a copy.
  shutdown(end_.socket.get(), SHUT_RDWR);
  ++changes_;
}

void LinkSender::set_terms(Terms terms) {
  if (terms.needs != terms_.needs) {
    for (Place& place : places_) {
      if (place.knowledge == Knowledge::unsuitable) place.knowledge = Knowledge::unknown;
    }
  }
  terms_ = std::move(terms);
  lowered_limit_ = SIZE_MAX;
  unread_fds_of_user_ = unread_fds_for_streams();
  const std::uint32_t whole = end_.depth + end_.hold + terms_.forwarded;
  allowance_ =
      std::min({whole, terms_.max_lent > 0 ? terms_.max_lent : whole, abi::return_capacity});
  out_of_service_ = terms_.paused || hung_up_;
  if (terms_.paused && !lossless()) drop_queue();
  // A stage's window shrinks when its viewers leave, and its process may need the descriptors.
  if (introduced_.size() > window()) {
    forget_least_used(introduced_.size() - window(), {});
    std::ignore = send_mail({}, -1);
  }
}

bool LinkSender::overdrawn() const {
  if (terms_.paused) return lent_ > 0;
  return lent_ > ring_.queued() + end_.hold + terms_.forwarded;
}

[[gnu::noinline]] void LinkSender::pass_by() {
  if (terms_.paused) {
    skip(ENOBUFS);
  } else {
    // It has left. Queues share their buffers, which works only while all hold the newest frames.
    drop_queue();
  }
}

void LinkSender::push_failure(std::uint64_t call, std::string_view why) {
  if (ring_.queued() >= end_.depth) collect();
  if (!served() || ring_.queued() >= end_.capacity) return;
  const FrameHeader header{
      .sequence = call, .slot = abi::max_slots - 1, .mail = mail_.sent(), .marks = abi::failure};
  if (ring_.push(header, {std::as_bytes(std::span(why))}) && wake_subscriber(ring_.link())) {
    ping(end_.socket.get());
  }
}

void LinkSender::drop_queue() {
  while (ring_.queued() > 0 && !ring_.broken()) drop_oldest();
}

bool LinkSender::skip(int reason) {
  ring_.skip();
  if (end_.revision >= 1) ring_.link().skip_errno = reason;
  has_more_to_say_ = true;
  return false;
}

LinkSender::FencedReturn& LinkSender::fenced_return(std::uint32_t slot,
                                                    bool FencedReturn::* lacking) {
  const auto found = std::ranges::find_if(fenced_returns_, [&](const FencedReturn& one) {
    return one.slot == slot && !(one.*lacking);
  });
  FencedReturn& entry =
      found != fenced_returns_.end() ? *found : fenced_returns_.emplace_back(slot);
  entry.*lacking = true;
  return entry;
}

[[gnu::noinline]] void LinkSender::collect_unusual(const Returned& frame) {
  if (frame.spoiled && forwards()) pool_.spoil(frame.slot);
  if (!frame.fenced) return take_back(frame.slot);
  --places_[frame.slot].lent;
  ++places_[frame.slot].behind_fences;
  fenced_return(frame.slot, &FencedReturn::word_seen);
}

[[gnu::noinline]] void LinkSender::collect_fences() {
  if (!std::ranges::all_of(fenced_returns_, &FencedReturn::fence_seen)) read_socket();
  std::erase_if(fenced_returns_, [&](FencedReturn& one) {
    if (one.fence && one.fence.signalled()) {
      one.fence = {};
      one.counted = StreamFds();
      ++changes_;
    }
    if (!one.word_seen || !one.fence_seen || one.fence) return false;
    --places_[one.slot].behind_fences;
    --lent_;
    pool_.release(one.slot);
    return true;
  });
}

void LinkSender::read_socket() {
  constexpr std::size_t max_mail_bytes = 64;
  // The bound is against a subscriber that never stops.
  for (int count = 0; count < 1024 && !hung_up_; ++count) {
    const auto open = [](const FencedReturn& one) { return bool(one.fence); };
    socket_stuck_ = !has_room_for_fence(std::ranges::count_if(fenced_returns_, open));
    if (socket_stuck_) return;
    auto packet = receive_packet(end_.socket.get(), max_mail_bytes);
    socket_stuck_ = !packet && packet.error().code == Code::out_of_fds;
    if (socket_stuck_ || (packet && !*packet)) return;
    ++changes_;
    hung_up_ = !packet;
    out_of_service_ = out_of_service_ || hung_up_;
    if (!packet || (*packet)->fds.size() != 1) continue;
    const auto mail = wire::unpack<wire::Mail>((*packet)->bytes);
    const std::uint64_t slot = mail ? (*mail)->fence - 1 : places_.size();
    const auto fences = std::ranges::count_if(fenced_returns_, [&](const FencedReturn& one) {
      return one.slot == slot && one.fence_seen;
    });
    if (slot >= places_.size()) continue;
    const Place& place = places_[static_cast<std::size_t>(slot)];
    if (std::cmp_greater_equal(fences, place.lent + place.behind_fences)) continue;
    FencedReturn& entry =
        fenced_return(static_cast<std::uint32_t>(slot), &FencedReturn::fence_seen);
    // What is no fence guards nothing, and only its sender suffers from that.
    auto fence = Fence::adopt(std::move((*packet)->fds[0]));
    if (!fence || fence->signalled()) continue;
    entry.fence = std::move(*fence);
    entry.counted = StreamFds(1);
  }
}

void LinkSender::arm(std::uint32_t reserved) {
  const bool wants_room = lossless() && (!has_room(reserved) || mail_.unread_mails() > 0);
  ring_.link().publisher_waits |= wants_room ? abi::waits_for_room : abi::waits_for_return;
}

void LinkSender::watch(WatchList& list) const {
  if (socket_stuck_) {
    list.look_again_in(descriptor_retry);
  } else if (!hung_up_) {
    list.add(end_.socket.get(), end_.id);
  }
  for (const FencedReturn& one : fenced_returns_) {
    if (one.fence) list.add(one.fence.fd());
  }
}

void LinkSender::dissolve() {
  collect();
  // What is still queued was never received, and so never forwarded.
  drop_queue();
  for (FencedReturn& one : std::exchange(fenced_returns_, {})) {
    if (pool_[one.slot].references == 0) continue;
    // A driver's pool has no buffer to put in its place, and nor has a program that lends.
    if (one.fence && (pool_[one.slot].given || pool_[one.slot].own)) {
      pool_.hold_until(one.slot, std::move(one.fence), std::nullopt);
    } else if (one.fence || !one.fence_seen) {
      pool_.spoil(one.slot);
    }
    if (one.word_seen) ++places_[one.slot].lent;
  }
  for (std::uint32_t slot = 0; slot < places_.size(); ++slot) {
    // Those to whom it forwarded the frame may be reading it still.
    if (places_[slot].lent > 0 && forwards()) pool_.spoil(slot);
    while (places_[slot].lent > 0) take_back(slot);
  }
}

void LinkSender::tell(abi::PublisherStatus status) {
  if (end_.revision >= 1) ring_.link().ended_ns = monotonic_ns();
  ring_.link().publisher_status = status;
  if (wake_subscriber(ring_.link())) ping(end_.socket.get());
}

}  // namespace tensorheap::detail
