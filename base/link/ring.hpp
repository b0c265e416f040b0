// The two ends of a link's rings (base/link/abi.hpp). Each end is for one thread at a time, keeps
// its own positions, and stays within the link's memory whatever the other side writes there.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "link/frame.hpp"
#include "tensorheap/timeout.hpp"

namespace tensorheap {

struct Returned {
  std::uint32_t slot = 0;
  bool fenced = false;
  bool spoiled = false;
};

/// Starts to take a cache line from the other core, so that a write soon after need not wait.
inline void claim_line(const void* address) {
#if defined(__x86_64__)
  // The builtin would only fetch it for reading, unless the whole build asked for PREFETCHW.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

/// Wakes a subscriber that sleeps on the link. True if it also wants a packet on the socket.
bool wake_subscriber(abi::Link& link);
/// For the subscriber itself: wakes its other threads, and leaves its requests as they are.
void wake_futex_sleepers(abi::Link& link);
/// Sleeps until wake_subscriber(), a signal or the timeout. `armed` is from RingReceiver::arm().
void sleep_on_link(abi::Link& link, std::uint32_t armed, Timeout timeout);

struct ArmedLink {
  const abi::Link* link = nullptr;
  std::uint32_t armed = 0;
};
/// Whether the kernel can sleep on this many links at once, as Linux 5.16 can on 128.
[[nodiscard]] bool can_sleep_on_links(std::size_t count);
/// As sleep_on_link(), for any of them. The timeout must not be `forever`.
void sleep_on_links(std::span<const ArmedLink> links, Timeout timeout);

/// Wakes whoever waits for a packet at the other end of a link's socket.
void ping(int socket);
/// No Mail begins with a zero byte.
inline constexpr std::string_view ping_packet{"\0", 1};

/// What the two ends share. `memory` is borrowed, and has abi::link_size(capacity, revision) bytes.
class RingEnd {
 public:
  RingEnd(std::byte* memory, std::uint32_t capacity, std::uint32_t revision = 0)
      : link_(reinterpret_cast<abi::Link*>(memory)),
        entries_(reinterpret_cast<abi::Entry*>(memory + sizeof(abi::Link))),
        overflows_(revision == 0
                       ? nullptr
                       : reinterpret_cast<abi::Overflow*>(memory + abi::link_size(capacity) +
                                                          sizeof(abi::DriverLoans))),
        mask_(capacity - 1) {}

  [[nodiscard]] abi::Link& link() const { return *link_; }

 protected:
  static constexpr auto relaxed = std::memory_order_relaxed;
  [[nodiscard]] std::size_t index(std::uint64_t position) const {
    return static_cast<std::size_t>(position & mask_);
  }
  [[nodiscard]] abi::Entry& entry(std::uint64_t position) const {
    return entries_[index(position)];
  }
  /// What of Entry::packed the link's revision has.
  [[nodiscard]] std::uint64_t known_bits(std::uint64_t packed) const {
    constexpr std::uint64_t entry_flags = Extras::all_flags | abi::all_marks;
    return overflows_ != nullptr ? packed : packed & ~entry_flags;
  }
  /// Counted from the start of the entry's metadata.
  [[nodiscard]] abi::Word64& word(abi::Entry& of, std::size_t at) const {
    if (at < abi::metadata_words) return of.metadata[at];
    return overflows_[&of - entries_].words[at - abi::metadata_words];
  }
  void copy_entry(std::uint64_t position, FrameCopy& frame) const {
    abi::Entry& in = entry(position);
    frame.position = position;
    frame.sequence = in.sequence.load(relaxed);
    frame.timestamp = static_cast<std::int64_t>(in.timestamp.load(relaxed));
    frame.used = in.used.load(relaxed);
    frame.unpack(known_bits(in.packed.load(relaxed)),
                 [&](std::size_t at) { return word(in, at).load(relaxed); });
  }

 private:
  abi::Link* link_;
  abi::Entry* entries_;
  abi::Overflow* overflows_;
  std::uint64_t mask_;
};

class RingSender : public RingEnd {
 public:
  RingSender(std::byte* memory, std::uint32_t capacity, std::uint32_t revision = 0)
      : RingEnd(memory, capacity, revision), slots_(capacity) {}

  /// The position that the next frame will have.
  [[nodiscard]] std::uint64_t position() const { return tail_; }
  /// As of the last refresh(), so never too few.
  [[nodiscard]] std::uint64_t queued() const { return tail_ - head_; }
  /// The receiver wrote something impossible.
  [[nodiscard]] bool broken() const { return broken_; }

  /// Reads how far the receiver has come. That costs a cache miss, so do it only when short.
  void refresh() {
    __builtin_prefetch(&link().returns[collected_ % abi::return_capacity]);
    // In this order, so that a frame which seems queued cannot have been seen to return.
    const std::uint32_t returned = link().returned.load();
    accept_head(link().head.load());
    if (returned - collected_ > abi::return_capacity) broken_ = true;
    if (!broken_) returned_ = returned;
  }

  /// For a frame that has been answered, and so has left the queue with all before it.
  void note_received(std::uint64_t position) { head_ = std::max(head_, position + 1); }

  /// Makes a push() that follows soon quicker.
  void prepare() const { claim_line(&entry(tail_)); }

  /// Needs queued() below the capacity. True if the receiver has asked to be woken.
  bool push(const FrameHeader& frame, const FrameBody& body) {
    const std::span<const std::byte> metadata = body.metadata;
    slots_[index(tail_)] = static_cast<std::uint16_t>(frame.slot);
    abi::Entry& out = entry(tail_);
    const std::uint64_t ticket = ++tail_;
    const std::uint64_t packed = known_bits(pack_entry(frame, body));
    if (body.extras != nullptr && (packed & Extras::all_flags) != 0) {
      const auto extras = body.extras->words();
      for (std::size_t at = extras.size(); at-- > 0;) {
        // The origin's name is nearly always there from the last lap. Not writing it again leaves
        // its cache line with the receiver.
        abi::Word64& place = word(out, words_for(metadata.size()) + at);
        if (at < Extras::name_start || place.load(relaxed) != extras[at]) {
          place.store(extras[at], relaxed);
        }
      }
    }
    link().sent.store(ticket, relaxed);
    // Prefetch the wake word now, so that its cache miss overlaps with the entry's.
    __builtin_prefetch(&link().wake);
    // From the end, so that the line on which the receiver spins is taken from it only once.
    for (std::size_t at = words_for(metadata.size()); at-- > 0;) {
      std::uint64_t bytes = 0;
      if (metadata.size() - at * 8 >= 8) {
        std::memcpy(&bytes, &metadata[at * 8], 8);
      } else {
        std::memcpy(&bytes, &metadata[at * 8], metadata.size() - at * 8);
      }
      out.metadata[at].store(bytes, relaxed);
    }
    out.sequence.store(frame.sequence, relaxed);
    out.timestamp.store(frame.timestamp, relaxed);
    out.used.store(frame.used, relaxed);
    out.packed.store(packed, relaxed);
    out.ticket.store(ticket);
    return link().wake.load() % abi::wake_step != 0;
  }

  /// Takes the oldest frame back and gives its slot. Nothing if the queue is empty, or if the
  /// receiver was quicker; queued() has then fallen, unless the link is broken().
  std::optional<std::uint32_t> drop_oldest() {
    if (queued() == 0) return std::nullopt;
    std::uint64_t head = head_;
    if (link().head.compare_exchange_strong(head, head_ + 1)) return slots_[index(head_++)];
    accept_head(head);
    return std::nullopt;
  }

  /// Takes the whole queue back in one step, so that the receiver can get nothing from the middle
  /// of it. Oldest first. They count as dropped, until unskip().
  std::vector<FrameCopy> take_queue() {
    for (std::uint64_t head = head_; !link().head.compare_exchange_strong(head, tail_);) {
      accept_head(head);
      if (broken_) return {};
    }
    std::vector<FrameCopy> frames(static_cast<std::size_t>(queued()));
    for (FrameCopy& frame : frames) {
      copy_entry(head_, frame);
      frame.slot = slots_[index(head_++)];
    }
    return frames;
  }

  /// The slot of a queued frame. The newest has age 0.
  [[nodiscard]] std::uint32_t queued_slot(std::uint64_t age) const {
    return slots_[index(tail_ - 1 - age)];
  }

  /// Counts frames that could not be queued.
  void skip(std::uint64_t count = 1) { link().skipped.store(skipped_ += count, relaxed); }
  /// For a frame of take_queue() that is queued again.
  void unskip() { link().skipped.store(--skipped_, relaxed); }

  /// The next frame that had come back by the last refresh(). Its slot is unchecked.
  std::optional<Returned> collect() {
    if (collected_ == returned_) return std::nullopt;
    const std::uint32_t word = link().returns[collected_++ % abi::return_capacity].load(relaxed);
    return Returned{word % abi::max_slots, (word & abi::return_fenced) != 0,
                    (word & abi::return_spoiled) != 0};
  }

 private:
  void accept_head(std::uint64_t head) {
    if (head < head_ || head > tail_) broken_ = true;
    if (!broken_) head_ = head;
  }

  std::vector<std::uint16_t> slots_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  std::uint64_t skipped_ = 0;
  std::uint32_t returned_ = 0;
  std::uint32_t collected_ = 0;
  bool broken_ = false;
};

class RingReceiver : public RingEnd {
 public:
  using RingEnd::RingEnd;

  /// Changes when peek() may have something new. Any thread can spin on it.
  [[nodiscard]] const abi::Word64& next_ticket() const { return entry(next_).ticket; }
  [[nodiscard]] std::uint64_t position() const { return next_; }
  /// A frame has been sent since the last look. It may have been dropped again.
  [[nodiscard]] bool ready() const { return next_ticket().load() > next_; }
  /// A frame is in the queue.
  [[nodiscard]] bool has_frame() {
    // Again if the sender has gone round the ring in between. The bound is against one that lies.
    for (int tries = 0; tries < 8 && ready(); ++tries) {
      next_ = link().head.load();
      if (next_ticket().load() == next_ + 1) return true;
    }
    return false;
  }

  /// What take() and give_back() write next. The sender's refresh() takes them from this core.
  [[nodiscard]] std::array<const void*, 2> next_writes() const {
    return {&link().head, &link().returns[link().returned.load(relaxed) % abi::return_capacity]};
  }

  /// Copies the oldest frame. The copy can be torn, and counts only if take() then succeeds.
  bool peek(FrameCopy& frame) {
    // Acquire would not do: this may be the last look after arm().
    std::uint64_t ticket = next_ticket().load();
    if (ticket <= next_) return false;
    if (ticket != next_ + 1) {
      next_ = link().head.load();
      ticket = next_ticket().load();
      if (ticket != next_ + 1) return false;
    }
    copy_entry(next_, frame);
    return true;
  }

  /// Takes the frame that peek() copied. False if the sender dropped it first.
  bool take() {
    if (!link().head.compare_exchange_strong(next_, next_ + 1)) return false;
    ++next_;
    link().received.store(++received_, relaxed);
    return true;
  }

  /// Takes a frame that the receiver has from elsewhere. False if it is not the next in the queue.
  bool take_at(std::uint64_t position) {
    next_ = position;
    return take();
  }

  void give_back(const Returned& frame) {
    const std::uint32_t word = frame.slot % abi::max_slots |
                               (frame.fenced ? abi::return_fenced : 0) |
                               (frame.spoiled ? abi::return_spoiled : 0);
    link().returns[returned_++ % abi::return_capacity].store(static_cast<std::uint16_t>(word),
                                                             relaxed);
    link().returned.store(returned_);
  }

  /// Ask after take() and give_back(). True once each time that the sender starts to wait for any
  /// of `what`, which are bits of abi::PublisherWaits.
  [[nodiscard]] bool sender_waits(std::uint32_t what = ~0U) const {
    return (link().publisher_waits.load() & what) != 0 && link().publisher_waits.exchange(0) != 0;
  }

  /// Asks to be woken by the next frame. Look at ready() again before sleeping.
  std::uint32_t arm(abi::WakeBy how) { return link().wake.fetch_or(how) | how; }

  [[nodiscard]] std::uint64_t dropped() const {
    return std::max(link().head.load(), received_) - received_ + link().skipped.load(relaxed);
  }

 private:
  std::uint64_t next_ = 0;
  std::uint64_t received_ = 0;
  std::uint32_t returned_ = 0;
};

}  // namespace tensorheap
