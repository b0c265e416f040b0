#include "stream/retainer.hpp"

#include "stream/retained_packet.hpp"

namespace tensorheap::detail {

void Retainer::add(const FrameHeader& frame, const FrameBody& body) {
  frames_.emplace_back().assign(frame, body);
  pool_.retain(frame.slot);
  std::vector<FrameToRetain> newest;
  for (std::size_t at = frames_.size() > count_ ? 1 : 0; at < frames_.size(); ++at) {
    const FramePool::Slot& slot = pool_[frames_[at].slot];
    newest.push_back(
        {&frames_[at], slot.buffer.get(), slot.given, pool_.fence_of(frames_[at].sequence)});
  }
  // The old packet goes even if the new one could not be sent, since its oldest buffer will be
  // written again. Late subscribers then get the frames in the publisher's next call.
  const bool sent = send_retained(writing_end_.get(), newest).value_or(false);
  if (std::exchange(posted_, sent)) discard_packet(reading_end_.get());
}

void Retainer::trim(bool links_unseen) {
  if (frames_.size() <= count_) return;
  // The bound is against a daemon that never stops.
  int warnings = 0;
  while (warnings < 1024 && discard_packet(writing_end_.get())) ++warnings;
  if (warnings > 0) spoil_all();
  if (links_unseen) pool_.spoil(frames_.front().slot);
  pool_.release(frames_.front().slot);
  frames_.pop_front();
}

void Retainer::spoil_all() {
  for (const FrameCopy& frame : frames_) pool_.spoil(frame.slot);
}

std::vector<const FrameCopy*> Retainer::start(LinkSender& link) {
  std::uint64_t word = 0;
  link.end().shared().retained.compare_exchange_strong(word, abi::by_publisher);
  const std::uint64_t given =
      std::min<std::uint64_t>(word & 0xff, std::min(count_, link.end().depth));
  const std::uint64_t next = word >> 8;

  std::vector<const FrameCopy*> adopted;
  for (std::uint64_t sequence = next - given; sequence != next; ++sequence) {
    const auto frame = std::ranges::find(frames_, sequence, &FrameCopy::sequence);
    if (frame == frames_.end()) {
      link.adopt_unknown();
    } else {
      link.adopt(*frame);
      adopted.push_back(&*frame);
    }
  }
  const std::size_t wanted = std::min<std::size_t>({frames_.size(), count_, link.end().depth});
  for (std::size_t at = given > 0 ? 0 : frames_.size() - wanted; at < frames_.size(); ++at) {
    FrameHeader header = frames_[at].header();
    if (given > 0 && header.sequence < next) continue;
    const int fence = pool_.fence_of(header.sequence);
    header.fenced = fence >= 0;
    const std::uint64_t position = link.position();
    if (link.lossless() && !link.send_ahead(header.slot, fence).value_or(false)) {
      link.count_missed(1);
      continue;
    }
    link.offer(header, frames_[at].body(), fence);
    if (link.position() != position) adopted.push_back(&frames_[at]);
  }
  return adopted;
}

}  // namespace tensorheap::detail
