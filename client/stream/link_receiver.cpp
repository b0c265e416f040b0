// LinkReceiver: frames that are not plain, Mail, fences, retained frames, and the loans of a
// driver's buffers.
#include "stream/link_receiver.hpp"

#include "os/unix_socket.hpp"

namespace tensorheap::detail {
namespace {

/// More than a socket holds, and a bound on a publisher that never stops.
constexpr int max_packets_at_once = 4096;

/// As the publisher does when it meets the link. If it has done so meanwhile, its word stands.
void name_in_driver_loans(abi::DriverLoans& table, const RetainedFrame& one) {
  const std::uint32_t slot = one.frame.slot;
  std::uint64_t unnamed = 0;
  table.buffer_ids[slot].compare_exchange_strong(unnamed, one.buffer->description().number);
  std::uint32_t slots = table.slots;
  if (slots <= slot) table.slots.compare_exchange_strong(slots, slot + 1);
}

}  // namespace

LinkReceiver::LinkReceiver(LinkEnd link, std::uint32_t& changes)
    : end(std::move(link)),
      ring(end.mapping.data(), end.capacity, end.revision),
      changes_(changes) {
  if (end.revision >= 1) {
    ring.link().spare_buffers = spare_.count();
    samples_ = SampleWriter(samples_of_link(end.mapping.data(), end.capacity));
  }
  if (end.starts_with_retained) accept_retained();
  ++changes_;
}

[[gnu::noinline]] Result<bool> LinkReceiver::take(Loan& loan, std::uint32_t leave) {
  if (!retained_.empty() && take_retained(loan)) return true;
  FrameCopy& frame = loan.frame;
  // Each failure means that the publisher dropped a frame. The bound is against one that lies.
  for (int tries = 0; tries < 64 && ring.peek(frame); ++tries) {
    if ((frame.marks & leave) != 0) return false;
    if (lacks_mail(frame.mail)) {
      TH_TRY(read_mail(frame.mail));
    }
    const Known* known = frame.slot < slots_.size() ? &slots_[frame.slot] : nullptr;
    loan.given = known != nullptr && known->given;
    if (!(loan.given ? take_given(frame.slot) : ring.take())) continue;
    wake_sender(abi::waits_for_room);
    if (!fences_.empty()) {
      take_fence(loan);
    }
    if (known == nullptr || !known->buffer || frame.fenced != bool(loan.fence) ||
        (frame.marks & abi::failure) != 0) {
      return refuse(loan);
    }
    if (known->buffer->varies() || frame.used > known->buffer->description().size) {
      if (const Result<> sized = set_sizes(*known->buffer, frame); !sized) {
        return refuse(loan, sized.error());
      }
    }
    loan.buffer = known->buffer;
    return true;
  }
  return false;
}

void LinkReceiver::accept_retained() {
  // Without them here, the publisher queues them in its next call.
  std::vector<RetainedFrame> frames = unpack_retained(std::exchange(end.retained, {}));
  if (frames.size() > end.depth) frames.erase(frames.begin(), frames.end() - end.depth);
  if (frames.empty()) return;
  std::uint64_t position = 0;
  for (RetainedFrame& one : frames) {
    one.frame.position = position++;
    if (!set_sizes(*one.buffer, one.frame)) return;
    if (one.given) name_in_driver_loans(end.driver_loans(), one);
  }
  abi::Link& link = ring.link();
  std::uint64_t zero = 0;
  if (!link.retained.compare_exchange_strong(zero,
                                             (frames.back().frame.sequence + 1) << 8 | position))
    return;
  link.sent.compare_exchange_strong(zero, position);
  retained_ = std::move(frames);
}

[[gnu::noinline]] bool LinkReceiver::has_retained() {
  // The publisher can drop them like any others.
  const std::uint64_t head = ring.link().head;
  std::erase_if(retained_, [&](const RetainedFrame& one) { return one.frame.position < head; });
  return !retained_.empty();
}

[[gnu::noinline]] bool LinkReceiver::take_retained(Loan& loan) {
  while (has_retained()) {
    RetainedFrame one = std::move(retained_.front());
    retained_.erase(retained_.begin());
    loan.frame = one.frame;
    loan.given = one.given;
    if (one.given) ++end.driver_loans().loans[one.frame.slot];
    if (!ring.take_at(one.frame.position)) {
      end_loan(loan);
      continue;
    }
    wake_sender(abi::waits_for_room);
    // It is in no slot, so whoever forwards it must not keep it for a next time.
    one.buffer->retired = true;
    loan.buffer = std::move(one.buffer);
    loan.fence = std::move(one.fence);
    return true;
  }
  return false;
}

[[gnu::noinline]] Result<> LinkReceiver::set_sizes(MappedBuffer& buffer, const FrameCopy& frame) {
  if (buffer.varies()) TH_TRY(buffer.set_lengths(frame.extras.lengths()));
  if (frame.used <= buffer.description().size) return {};
  return fail(Code::protocol, "it is malformed: its used size is beyond its size");
}

[[gnu::noinline]] bool LinkReceiver::take_given(std::uint32_t slot) {
  auto& loans = end.driver_loans().loans[slot];
  ++loans;
  const bool taken = ring.take();
  if (!taken) --loans;
  return taken;
}

[[gnu::noinline]] void LinkReceiver::end_loan(Loan& loan) const {
  if (std::exchange(loan.given, false)) --end.driver_loans().loans[loan.frame.slot];
}

[[gnu::noinline]] void LinkReceiver::take_fence(Loan& loan) {
  while (!fences_.empty() && fences_.begin()->first <= loan.frame.position) {
    auto fence = fences_.extract(fences_.begin());
    if (loan.frame.fenced && fence.key() == loan.frame.position) {
      loan.fence = std::move(fence.mapped());
    }
  }
}

[[gnu::noinline]] Failure LinkReceiver::refuse(Loan& loan, const std::optional<Error>& cause) {
  if ((loan.frame.marks & abi::failure) != 0 && end.peer_id != 0) {
    end_loan(loan);
    const auto why = loan.frame.metadata();
    return fail(Code::request_failed, end.peer, " failed the request to ", quote(end.stream), ": ",
                printable({reinterpret_cast<const char*>(why.data()), why.size()}));
  }
  give_back(loan);
  const Error why = cause.value_or(trouble_.value_or(Error{Code::protocol, "it is malformed"}));
  return fail(why.code, "cannot receive a frame from ", end.peer, ": ", why.message);
}

bool LinkReceiver::send_return_fence(const Loan& loan) const {
  auto mail = wire::blank<wire::Mail>();
  mail.fence = loan.frame.slot + 1;
  const int fence = loan.return_fence.fd();
  return send_packet(end.socket.get(), wire::pack(mail.base), {&fence, 1}).value_or(false);
}

std::uint64_t LinkReceiver::dropped() {
  // While the publisher sends the queue again, its frames seem to have been dropped.
  const std::uint32_t before = ring.link().requeueing;
  const std::uint64_t count = ring.dropped();
  if (over() || (before % 2 == 0 && before == ring.link().requeueing)) dropped_ = count;
  return dropped_;
}

[[gnu::noinline]] Result<> LinkReceiver::read_mail(std::uint32_t count) {
  for (int packets = 0; packets < max_packets_at_once && lacks_mail(count); ++packets) {
    TH_ASSIGN(const bool read, read_packet((mail_socket_ ? mail_socket_ : end.socket).get()));
    if (!read) break;
  }
  return {};
}

void LinkReceiver::read_socket() {
  socket_stuck_ = false;
  int packets = 0;
  for (const UniqueFd* socket : {&end.socket, &mail_socket_}) {
    for (Result<bool> read = bool(*socket);
         read.value_or(false) && !ring.has_frame() && packets < max_packets_at_once; ++packets) {
      read = read_packet(socket->get());
      if (!read && socket == &end.socket) socket_stuck_ = true;
    }
  }
  if (!over() && (socket_stuck_ || ring.has_frame()) && hung_up(end.socket.get())) {
    hung_up_ = true;
    ++changes_;
  }
}

void LinkReceiver::arm(WatchList& list, bool for_frames) {
  if (over()) return;
  if (for_frames) ring.arm(abi::wake_by_socket);
  if (socket_stuck_) list.look_again_in(descriptor_retry);
  list.add(end.socket.get(), end.id, for_frames && !socket_stuck_ ? POLLIN : POLLRDHUP);
}

Result<bool> LinkReceiver::read_packet(int socket) {
  auto peeked = peek_packet(socket, abi::max_packet_bytes);
  if (!peeked && peeked.error().code == Code::out_of_fds) return Failure(peeked.error());
  if (!peeked && !std::exchange(hung_up_, true)) ++changes_;
  std::optional<Packet> packet = peeked ? std::move(*peeked) : std::nullopt;
  if (!packet) return false;
  if (socket == end.socket.get()) {
    discard_packet(socket);
    ++changes_;
  } else {
    // The look has shown that there is room. But the publisher may take that packet back at any
    // moment, so only what is really removed counts.
    thread_local std::vector<char> room(abi::max_packet_bytes);
    packet.reset();
    packet = take_packet(socket, room);
    if (!packet) return false;
  }
  if (packet->bytes == ping_packet) return true;
  if (const auto mail = wire::unpack<wire::Mail>(packet->bytes)) open_mail(**mail, packet->fds);
  if (packet->truncated) trouble_ = fail_with_errno(EMFILE, "cannot receive descriptors").value();
  ring.link().mail_read = ++mail_read_;
  wake_sender(abi::waits_for_room);
  return true;
}

void LinkReceiver::open_mail(const wire::Mail& mail, std::span<UniqueFd> fds) {
  if (mail.redirect != 0 && !fds.empty() && !mail_socket_) {
    mail_socket_ = std::move(fds[0]);
    counted_ = StreamFds(1);
    return;
  }
  for (const std::uint32_t slot : std::span(mail.retired, mail.n_retired)) retire(slot);
  if (mail.fence != 0 && !fds.empty()) {
    fences_[mail.fence - 1] = std::move(fds.back());
    fds = fds.first(fds.size() - 1);
    // Those of frames that were dropped.
    fences_.erase(fences_.begin(), fences_.lower_bound(ring.link().head));
    while (fences_.size() > end.capacity) fences_.erase(fences_.begin());
  }
  for (const wire::Introduction* entry : std::span(mail.buffers, mail.n_buffers)) {
    if (const auto known = introduce(*entry, fds); !known) {
      trouble_ = known.error();
      return;
    }
  }
}

Result<> LinkReceiver::introduce(const wire::Introduction& entry, std::span<UniqueFd>& fds) {
  if (entry.slot >= abi::max_slots) return fail(Code::protocol, "its slot is out of range");
  retire(entry.slot);
  TH_ASSIGN(auto buffer, StreamBuffer::receive(entry.buffer, fds));
  if (end.revision >= 1 && buffer->open_fds() > 1) {
    ring.link().spare_buffers = spare_.count() / buffer->open_fds();
  }
  slots_.resize(std::max<std::size_t>(slots_.size(), entry.slot + 1));
  const bool given = entry.given != 0 && end.revision >= 1;
  const bool plain = !given && !buffer->varies();
  slots_[entry.slot] = {std::move(buffer), given, plain};
  return {};
}

void LinkReceiver::retire(std::uint32_t slot) {
  if (slot >= slots_.size() || !slots_[slot].buffer) return;
  std::exchange(slots_[slot], {}).buffer->retired = true;
  ++retired_buffers;
}

void LinkReceiver::forget_buffers() {
  for (std::uint32_t slot = 0; slot < slots_.size(); ++slot) retire(slot);
  retained_.clear();
  fences_.clear();
  mail_socket_.reset();
  counted_ = StreamFds();
  unbudgeted_ = StreamFds();
}

std::uint32_t LinkReceiver::open_fds() const {
  std::uint32_t count = 0;
  for (const Known& known : slots_)
    count += known.buffer ? std::max(known.buffer->open_fds(), 1U) : 0;
  return count;
}

[[gnu::noinline]] void LinkReceiver::sample_receipt(Loan& loan) {
  const OriginView origin = loan.origin();
  loan.sample = samples_.add({.count = ring.link().received,
                              .sequence = loan.frame.sequence,
                              .timestamp = loan.frame.timestamp,
                              .time_ns = monotonic_ns(),
                              .origin_epoch = origin.epoch,
                              .origin_sequence = origin.sequence,
                              .detail = dropped() << 1 | std::uint64_t{ring.has_frame()}});
}

}  // namespace tensorheap::detail
