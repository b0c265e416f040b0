#include "link/samples.hpp"

#include "os/deadline.hpp"

namespace tensorheap {
namespace {

abi::Sample& slot_of(const SampleRing& ring, std::uint64_t index) {
  return ring.slots[static_cast<std::size_t>(index % ring.slots.size())];
}

}  // namespace

std::uint64_t SampleWriter::add(const SampleCopy& sample) {
  // With this order, a reader that sees any of these also sees that the slot was being reused.
  constexpr auto release = std::memory_order_release;
  abi::Sample& slot = slot_of(ring_, written_);
  slot.count.store(sample.count, release);
  slot.sequence.store(sample.sequence, release);
  slot.timestamp.store(sample.timestamp, release);
  slot.time_ns.store(sample.time_ns, release);
  slot.span_ns.store(sample.span_ns, release);
  slot.origin_epoch.store(sample.origin_epoch, release);
  slot.origin_sequence.store(sample.origin_sequence, release);
  slot.detail.store(sample.detail, release);
  ring_.written->store(++written_, release);
  return written_;
}

void SampleWriter::end_span(std::uint64_t number) const {
  if (written_ - number >= ring_.slots.size()) return;
  abi::Sample& slot = slot_of(ring_, number - 1);
  const std::uint64_t span = monotonic_ns() - slot.time_ns.load(std::memory_order_relaxed);
  slot.span_ns.store(std::max<std::uint64_t>(span, 1), std::memory_order_relaxed);
}

std::vector<SampleCopy> read_samples(SampleRing ring, std::int64_t now_ns) {
  std::vector<SampleCopy> samples;
  if (ring.written == nullptr) return samples;
  // The slot of the oldest is the one that is written next.
  const std::uint64_t whole = ring.slots.size() - 1;
  const std::uint64_t end = *ring.written;
  for (std::uint64_t next = end - std::min(end, whole); next < end; ++next) {
    const abi::Sample& slot = slot_of(ring, next);
    samples.push_back({next + 1, slot.count, slot.sequence,
                       static_cast<std::int64_t>(slot.timestamp.load()),
                       bounded_time(slot.time_ns, now_ns), bounded_time(slot.span_ns, now_ns),
                       slot.origin_epoch, slot.origin_sequence, slot.detail});
  }
  const std::uint64_t later = *ring.written;
  std::erase_if(samples, [&](const SampleCopy& one) { return later - one.number >= whole; });
  return samples;
}

}  // namespace tensorheap
