#include "stream/link_receiver.hpp"

#include "os/unix_socket.hpp"

namespace tensorheap::detail {

using namespace std::chrono_literals;

Result<bool> LinkReceiver::take(Loan& loan) {
  ReceivedFrame& frame = loan.frame;
  // Each failure means that the publisher dropped a frame. The bound is against one that lies.
  for (int tries = 0; tries < 64 && ring.peek(frame); ++tries) {
    if (static_cast<std::int32_t>(frame.mail - mail_read_) > 0) [[unlikely]] {
      TH_TRY(read_mail());
    }
    if (!ring.take()) continue;
    wake_sender();
    while (!fences_.empty() && fences_.begin()->first <= frame.position) [[unlikely]] {
      auto fence = fences_.extract(fences_.begin());
      if (frame.fenced && fence.key() == frame.position) loan.fence = std::move(fence.mapped());
    }
    if (frame.slot < slots_.size() && slots_[frame.slot] && frame.fenced == bool(loan.fence) &&
        frame.used <= slots_[frame.slot]->description().size) [[likely]] {
      loan.block = slots_[frame.slot];
      return true;
    }
    give_back(loan);
    const Error why = trouble_.value_or(Error{Code::protocol, "it is malformed"});
    return fail(why.code, "cannot receive a frame from ", end.peer, ": ", why.message);
  }
  return false;
}

void LinkReceiver::give_back(Loan& loan) {
  Returned frame{.slot = loan.frame.slot, .spoiled = std::exchange(loan.spoiled, false)};
  if (loan.return_fence) [[unlikely]] {
    auto mail = wire::blank<wire::Mail>();
    mail.fence = frame.slot + 1;
    const int fence = loan.return_fence.get();
    const auto sent = send_packet(end.socket.get(), wire::pack(mail.base), {&fence, 1});
    frame.fenced = sent.value_or(false);
    // If the publisher cannot be made to wait, we do.
    if (!frame.fenced && !over()) frame.spoiled = !Deadline(1s).poll(fence) || frame.spoiled;
    loan.return_fence.reset();
  }
  loan.fence.reset();
  ring.give_back(frame);
  wake_sender();
}

[[gnu::noinline]] Result<> LinkReceiver::read_mail() {
  // More than a socket holds, and a bound on a publisher that never stops.
  for (int count = 0; count < 4096 && !hung_up_; ++count) {
    auto packet = receive_packet(end.socket.get(), abi::max_packet_bytes);
    if (packet && !*packet) break;
    if (!packet && packet.error().code == Code::out_of_fds) return Failure(packet.error());
    hung_up_ = !packet;
    if (!packet || (*packet)->bytes == ping_packet) continue;
    if (const auto mail = wire::unpack<wire::Mail>((*packet)->bytes)) {
      open_mail(**mail, (*packet)->fds);
    }
    ring.link().mail_read = ++mail_read_;
    wake_sender();
  }
  return {};
}

void LinkReceiver::open_mail(const wire::Mail& mail, std::span<UniqueFd> fds) {
  for (const std::uint32_t slot : std::span(mail.retired, mail.n_retired)) retire(slot);
  if (mail.fence != 0 && !fds.empty()) {
    fences_[mail.fence - 1] = std::move(fds.back());
    fds = fds.first(fds.size() - 1);
    // Those of frames that were dropped.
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
  TH_ASSIGN(Description description, wire::read(entry.buffer));
  TH_ASSIGN(Memory memory, MappedBuffer::take_memory(description, fds));
  slots_.resize(std::max<std::size_t>(slots_.size(), entry.slot + 1));
  slots_[entry.slot] = std::make_shared<MappedBuffer>(std::move(description), std::move(memory),
                                                      MappedBuffer::Options{});
  return {};
}

void LinkReceiver::retire(std::uint32_t slot) {
  if (slot < slots_.size() && slots_[slot]) std::exchange(slots_[slot], nullptr)->retired = true;
}

void LinkReceiver::forget_buffers() {
  for (std::uint32_t slot = 0; slot < slots_.size(); ++slot) retire(slot);
  fences_.clear();
}

}  // namespace tensorheap::detail
