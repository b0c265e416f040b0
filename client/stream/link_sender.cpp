#include "stream/link_sender.hpp"

#include "layout/fit.hpp"
#include "os/unix_socket.hpp"

namespace tensorheap::detail {
namespace {

/// Unread fds count against this process's own limit, so a stopped subscriber gets only so many.
constexpr std::uint32_t max_unread_mail = 128;
constexpr std::size_t max_fds_per_mail = 32;
constexpr std::size_t mail_batch_bytes = 16 << 10;

}  // namespace

bool has_signalled(int fence) {
  pollfd one{fence, POLLIN, 0};
  return poll(&one, 1, 0) > 0;
}

LinkSender::LinkSender(LinkEnd link, Slots& slots, const WakeFd& doorbell)
    : end_(std::move(link)),
      ring_(end_.mapping.data(), end_.capacity),
      slots_(slots),
      doorbell_(doorbell) {
  watch_socket();
}

LinkSender::~LinkSender() { doorbell_.forget(end_.socket.get()); }

void LinkSender::watch_socket() const { doorbell_.watch(end_.socket.get()); }

void LinkSender::set_terms(Terms terms) {
  terms_ = std::move(terms);
  allowance_ = std::min(end_.depth + end_.hold + terms_.forwarded, abi::return_capacity);
}

void LinkSender::collect() {
  ring_.refresh();
  while (const auto frame = ring_.collect()) {
    if (frame->slot >= places_.size() || places_[frame->slot].lent == 0 ||
        (!fences_.empty() && fences_.contains(frame->slot))) [[unlikely]] {
      continue;
    }
    if (frame->spoiled && forwards()) slots_.spoil(frame->slot);
    if (frame->fenced) {
      fences_.try_emplace(frame->slot);
    } else {
      take_back(frame->slot);
    }
  }
  if (!fences_.empty()) [[unlikely]] {
    await_fences();
  }
}

void LinkSender::take_back(std::uint32_t slot) {
  --places_[slot].lent;
  --lent_;
  slots_.release(slot);
}

[[gnu::noinline]] void LinkSender::await_fences() {
  if (std::ranges::any_of(fences_, [](const auto& entry) { return !entry.second; })) read_socket();
  for (auto at = fences_.begin(); at != fences_.end();) {
    auto& [slot, fence] = *at;
    if (auto early = early_fences_.extract(slot); early && !fence) {
      fence = std::move(early.mapped());
    }
    if (!fence || !has_signalled(fence.get())) {
      ++at;
      continue;
    }
    doorbell_.forget(fence.get());
    take_back(slot);
    at = fences_.erase(at);
  }
}

void LinkSender::read_socket() {
  constexpr std::size_t max_mail_bytes = 64;
  for (int count = 0; count < 1024 && !hung_up_; ++count) {
    auto packet = receive_packet(end_.socket.get(), max_mail_bytes);
    if (packet ? !*packet : packet.error().code == Code::out_of_fds) return;
    hung_up_ = !packet;
    if (!packet || (*packet)->fds.size() != 1) continue;
    const auto mail = wire::unpack<wire::Mail>((*packet)->bytes);
    const std::uint64_t slot = mail ? (*mail)->fence - 1 : places_.size();
    if (slot < places_.size() && places_[slot].lent > 0) {
      early_fences_[static_cast<std::uint32_t>(slot)] = std::move((*packet)->fds[0]);
    }
  }
}

bool LinkSender::drop_for_room() {
  collect();
  while (!has_room(0) && ring_.queued() > 0 && !ring_.broken()) {
    // A subscriber that returns a frame which is still in its queue has only itself to blame.
    if (const auto slot = ring_.drop_oldest(); !slot) {
      collect();
    } else if (places_[*slot].lent > 0 && !fences_.contains(*slot)) {
      take_back(*slot);
    }
  }
  return has_room(0);
}

void LinkSender::offer(FrameHeader frame, std::span<const std::byte> metadata) {
  Place& place = places_[frame.slot];
  // It was acquired from the pool that this subscriber's needs have since replaced.
  if (place.standing == Standing::unsuitable || ring_.queued() >= end_.capacity) [[unlikely]] {
    return skip();
  }
  if (!to_retire_.empty()) [[unlikely]] {
    auto mail = wire::blank<wire::Mail>();
    std::ignore = send_mail(mail, {});
  }
  ++place.lent;
  ++lent_;
  slots_.retain(frame.slot);
  frame.mail = mail_sent_;
  if (ring_.push(frame, metadata) && wake_subscriber(ring_.link())) ping(end_.socket.get());
}

bool LinkSender::suits(const MappedBuffer& block) const {
  const Description& buffer = block.description();
  const Needs& needs = terms_.needs;
  return !unmet_by_heap(needs, buffer.heap, buffer.traits) &&
         !unmet_by_layout(needs, buffer.layout, buffer.capacity) &&
         needs.address_alignment <= std::max<std::uint64_t>(buffer.address_alignment, page_size());
}

[[gnu::noinline]] Result<bool> LinkSender::send_introductions(std::uint32_t slot) {
  places_.resize(slots_.size());
  if (!suits(*slots_[slot].block)) {
    places_[slot].standing = Standing::unsuitable;
    return true;
  }
  // One that sleeps through pool after pool would otherwise pin them all.
  std::erase_if(stale_mail_,
                [&](std::uint32_t mail) { return mail_sent_ - mail >= unread_mail(); });
  if (!lossless() && stale_mail_.size() >= slots_.largest_pool()) return false;

  // The rest of the pool goes along, so that a deep queue takes few packets.
  wire::Draft draft;
  std::vector<wire::Introduction*> entries;
  std::vector<UniqueFd> owned;
  std::vector<int> fds;
  std::size_t bytes = 0;
  for (std::uint32_t step = 0; step < slots_.size(); ++step) {
    const std::uint32_t number = (slot + step) % slots_.size();
    if (fds.size() >= max_fds_per_mail || bytes >= mail_batch_bytes) break;
    if (step > 0 && (!slots_[number].in_pool || places_[number].standing != Standing::unknown ||
                     !suits(*slots_[number].block))) {
      continue;
    }
    const MappedBuffer& block = *slots_[number].block;
    TH_TRY(block.lend_fds(fds, owned));
    wire::Introduction& entry = *entries.emplace_back(draft.make<wire::Introduction>());
    entry.slot = number;
    entry.buffer = draft.buffer(block.description());
    bytes += protobuf_c_message_get_packed_size(&entry.base);
  }
  auto mail = wire::blank<wire::Mail>();
  draft.list(mail.n_buffers, mail.buffers, entries);
  auto sent = send_mail(mail, fds);
  if (!sent.value_or(false)) return sent;
  for (const wire::Introduction* entry : entries) {
    places_[entry->slot].standing = Standing::introduced;
    places_[entry->slot].mail = mail_sent_;
  }
  return true;
}

[[gnu::noinline]] Result<bool> LinkSender::send_fence(int fence) {
  auto mail = wire::blank<wire::Mail>();
  mail.fence = ring_.position() + 1;
  return send_mail(mail, {&fence, 1});
}

std::uint32_t LinkSender::unread_mail() const { return mail_sent_ - ring_.link().mail_read.load(); }

[[gnu::noinline]] Result<bool> LinkSender::send_mail(wire::Mail& mail, std::span<const int> fds) {
  if (!lossless() && unread_mail() >= max_unread_mail) return false;
  mail.n_retired = to_retire_.size();
  mail.retired = to_retire_.data();
  auto sent = send_packet(end_.socket.get(), wire::pack(mail.base), fds);
  if (!sent && sent.error().code == Code::closed) {
    read_socket();
    return false;
  }
  if (!sent.value_or(false)) return sent;
  to_retire_.clear();
  ++mail_sent_;
  return true;
}

void LinkSender::retire(std::span<const std::uint32_t> slots) {
  for (const std::uint32_t slot : slots) {
    if (slot >= places_.size()) continue;
    if (places_[slot].standing == Standing::introduced) {
      to_retire_.push_back(slot);
      if (mail_sent_ - places_[slot].mail < unread_mail())
        stale_mail_.push_back(places_[slot].mail);
    }
    places_[slot] = {};
  }
}

void LinkSender::arm() {
  read_socket();
  ring_.link().publisher_waits = 1;
  collect();
  for (const auto& entry : fences_) doorbell_.watch(entry.second.get());
}

std::vector<std::pair<std::uint32_t, UniqueFd>> LinkSender::dissolve() {
  collect();
  // What is still queued was never received, and so never forwarded.
  while (ring_.queued() > 0 && !ring_.broken()) {
    const auto slot = ring_.drop_oldest();
    if (slot && places_[*slot].lent > 0 && !fences_.contains(*slot)) take_back(*slot);
  }
  std::vector<std::pair<std::uint32_t, UniqueFd>> pending;
  for (auto& [slot, fence] : std::exchange(fences_, {})) {
    if (!fence) continue;
    slots_.retain(slot);
    slots_.spoil(slot);
    pending.emplace_back(slot, std::move(fence));
  }
  for (std::uint32_t slot = 0; slot < places_.size(); ++slot) {
    // Those to whom it forwarded the frame may be reading it still.
    if (places_[slot].lent > 0 && forwards()) slots_.spoil(slot);
    while (places_[slot].lent > 0) take_back(slot);
  }
  return pending;
}

void LinkSender::tell(abi::PublisherStatus status) {
  ring_.link().publisher_status = status;
  if (wake_subscriber(ring_.link())) ping(end_.socket.get());
}

}  // namespace tensorheap::detail
