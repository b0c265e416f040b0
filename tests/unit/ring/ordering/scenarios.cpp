#include "scenarios.hpp"

#include <bit>
#include <bitset>
#include <utility>

namespace tensorheap::model {
namespace {

constexpr unsigned publisher = 0;
constexpr unsigned subscriber = 1;
constexpr std::uint32_t max_capacity = 4;

struct alignas(abi::apart) LinkMemory {
  std::array<std::byte, abi::link_size(max_capacity, abi::revision)> bytes;
};
std::array<LinkMemory, 2> memories;

struct Ends {
  Ends(std::size_t link, std::uint32_t capacity)
      : sender(memories.at(link).bytes.data(), capacity, abi::revision),
        receiver(memories.at(link).bytes.data(), capacity, abi::revision) {}

  void push(const FrameHeader& header, const FrameBody& body) {
    if (sender.push(header, body) && wake_subscriber(sender.link())) send_packet_to(subscriber);
  }

  RingSender sender;
  RingReceiver receiver;
};

// The first cells are the buffers' contents. Those after stand for the entries: Relacy never lets a
// load see a later store, as Arm can, so it would miss an entry that is overwritten while it is
// copied. It does see that the two are not ordered.
constexpr std::size_t max_buffers = 4;
std::size_t copy_cell(std::uint64_t position) { return max_buffers + position; }

class Stream final : public Scenario {
 public:
  explicit Stream(const Traffic& traffic)
      : traffic_(traffic), capacity_(std::bit_ceil(traffic.depth + 1)), ends_(0, capacity_) {}

  void run(unsigned thread) override { thread == publisher ? publish() : subscribe(); }

  void finish() override {
    check((received_ & dropped_).none(), "no frame is both received and dropped");
    check((received_ | dropped_).count() == traffic_.frames, "each is received or dropped");
    check(ends_.receiver.dropped() == dropped_.count(), "the subscriber counts the dropped ones");
    collect();
    check(lent_.none(), "every buffer comes back");
  }

 private:
  /// Every field follows from the sequence, and none is zero, so that a stale word shows.
  static FrameHeader header_for(std::uint64_t sequence, std::uint32_t slot) {
    return {.sequence = sequence,
            .timestamp = static_cast<std::int64_t>(sequence + 100),
            .used = sequence + 200,
            .slot = slot,
            .mail = static_cast<std::uint32_t>(sequence + 300)};
  }
  /// From one lap to the next, it stays in one entry and changes in the other.
  static std::string_view name_for(std::uint64_t sequence) {
    return sequence < 4 ? "left" : "right";
  }
  [[nodiscard]] std::vector<std::byte> metadata_for(std::uint64_t sequence) const {
    return {traffic_.full_metadata ? abi::metadata_words * 8 : 8, static_cast<std::byte>(sequence)};
  }

  // The publisher's thread.

  void publish() {
    for (std::uint64_t sequence = 1; sequence <= traffic_.frames; ++sequence) {
      wait_until_it_can_send();
      std::uint32_t slot = 0;
      while (lent_[slot]) ++slot;
      lent_[slot] = true;
      sequence_in_.at(slot) = sequence;
      write_cell(slot, sequence);

      if (traffic_.when_full == WhenFull::drop_then_push) drop_down_to(traffic_.depth - 1);
      Extras extras;
      extras.assign(OriginView{name_for(sequence), 1, sequence}, std::array{sequence});
      push(header_for(sequence, slot),
           {metadata_for(sequence), traffic_.full_metadata ? &extras : nullptr});
      if (traffic_.when_full == WhenFull::push_then_drop) drop_down_to(traffic_.depth);
      if (traffic_.requeues && sequence == 2) requeue();
    }
  }

  void push(const FrameHeader& header, const FrameBody& body) {
    const std::uint64_t position = ends_.sender.position();
    if (position >= capacity_ && !taken_back_[position - capacity_]) {
      check(read_cell(copy_cell(position - capacity_)) == 1, "an entry is copied before its reuse");
    }
    ends_.push(header, body);
  }

  [[nodiscard]] bool has_room() const {
    return traffic_.when_full != WhenFull::wait || ends_.sender.queued() < traffic_.depth;
  }
  [[nodiscard]] bool can_send() const { return has_room() && lent_.count() < traffic_.buffers; }

  void wait_until_it_can_send() {
    if (!can_send()) collect();
    while (traffic_.polls && !can_send()) {
      yield();
      collect();
    }
    while (!can_send()) {
      ends_.sender.link().publisher_waits.fetch_or(has_room() ? abi::waits_for_return
                                                              : abi::waits_for_room);
      collect();
      if (!can_send()) await_packet(publisher);
    }
  }

  void collect() {
    ends_.sender.refresh();
    check(!ends_.sender.broken(), "an honest subscriber never looks broken");
    while (const auto returned = ends_.sender.collect()) {
      check(lent_[returned->slot] && returned->fenced, "what comes back is what was returned");
      lent_[returned->slot] = false;
    }
  }

  void drop_down_to(std::uint32_t depth) {
    while (ends_.sender.queued() > depth) {
      const std::uint64_t position = ends_.sender.position() - ends_.sender.queued();
      const auto slot = ends_.sender.drop_oldest();
      check(!ends_.sender.broken(), "an honest subscriber never looks broken");
      if (!slot) continue;
      taken_back_[position] = true;
      dropped_[sequence_in_.at(*slot)] = true;
      lent_[*slot] = false;
    }
  }

  void requeue() {
    const std::vector<FrameCopy> frames = ends_.sender.take_queue();
    for (const FrameCopy& frame : frames) taken_back_[frame.position] = true;
    for (const FrameCopy& frame : frames) {
      ends_.sender.unskip();
      push(frame.header(), frame.body());
    }
  }

  // The subscriber's thread.

  void subscribe() {
    std::optional<FrameCopy> held;
    for (std::uint64_t last = 0; last < traffic_.frames;) {
      const FrameCopy frame = receive();
      check_whole(frame);
      check(frame.sequence > last, "frames come in order, and once");
      last = frame.sequence;
      received_[last] = true;
      if (held) read_and_release(*held);
      held = frame;
      if (!traffic_.holds_last) read_and_release(*std::exchange(held, std::nullopt));
    }
    if (held) read_and_release(*held);
  }

  FrameCopy receive() {
    RingReceiver& ring = ends_.receiver;
    for (FrameCopy frame;;) {
      if (!ring.peek(frame)) {
        traffic_.polls ? yield() : sleep_unless_a_frame_waits();
        continue;
      }
      write_cell(copy_cell(frame.position), 1);
      if (!ring.take()) continue;
      if (ring.sender_waits(abi::waits_for_room)) send_packet_to(publisher);
      return frame;
    }
  }

  void sleep_unless_a_frame_waits() {
    RingReceiver& ring = ends_.receiver;
    const std::uint32_t armed = ring.arm(traffic_.wake_by);
    if (traffic_.last_look == LastLook::ready && ring.ready()) return;
    if (traffic_.last_look == LastLook::has_frame && ring.has_frame()) return;
    if (FrameCopy frame; traffic_.last_look == LastLook::peek && ring.peek(frame)) return;
    if (traffic_.wake_by == abi::wake_by_socket) {
      await_packet(subscriber);
    } else {
      sleep_on_link(ring.link(), armed, forever);
    }
  }

  void check_whole(const FrameCopy& frame) const {
    const FrameHeader sent = header_for(frame.sequence, frame.slot);
    check(frame.timestamp == sent.timestamp && frame.used == sent.used && frame.mail == sent.mail &&
              std::ranges::equal(frame.metadata(), metadata_for(frame.sequence)),
          "no entry is torn");
    if (!traffic_.full_metadata) return;
    const OriginView origin = frame.extras.origin().value_or(OriginView{});
    check(origin.stream == name_for(frame.sequence) && origin.sequence == frame.sequence &&
              std::ranges::equal(frame.extras.lengths(), std::array{frame.sequence}),
          "no overflow is torn");
  }

  void read_and_release(const FrameCopy& frame) {
    check(read_cell(frame.slot) == frame.sequence, "a held buffer has its frame's contents");
    // With a flag, so that the word is never the zero that was there before.
    ends_.receiver.give_back({.slot = frame.slot, .fenced = true});
    if (ends_.receiver.sender_waits()) send_packet_to(publisher);
  }

  Traffic traffic_;
  std::uint32_t capacity_;
  Ends ends_;
  // The publisher's: by slot, by position and by sequence.
  std::bitset<max_buffers> lent_;
  std::array<std::uint64_t, max_buffers> sequence_in_{};
  std::bitset<cell_count> taken_back_;
  std::bitset<cell_count> dropped_;
  // The subscriber's, by sequence.
  std::bitset<cell_count> received_;
};

class TwoLinks final : public Scenario {
 public:
  void run(unsigned thread) override {
    if (thread == publisher) {
      for (Ends& ends : links_) ends.push({.sequence = 1}, {});
      return;
    }
    for (std::size_t count = 0; count < links_.size();) {
      std::vector<ArmedLink> armed;
      for (Ends& ends : links_) {
        const std::uint32_t value = ends.receiver.arm(abi::wake_by_futex);
        if (!ends.receiver.has_frame()) {
          armed.push_back({&ends.receiver.link(), value});
          continue;
        }
        FrameCopy frame;
        check(ends.receiver.peek(frame) && ends.receiver.take(), "a frame that waits can be had");
        ++count;
      }
      if (armed.size() == links_.size()) sleep_on_links(armed, std::chrono::hours(1));
    }
  }

 private:
  std::array<Ends, 2> links_ = {Ends(0, 2), Ends(1, 2)};
};

class WokenFromWithin final : public Scenario {
 public:
  void run(unsigned thread) override {
    abi::Link& link = ends_.receiver.link();
    if (thread != subscriber) {
      link.publisher_status.store(abi::gone, std::memory_order_relaxed);
      wake_futex_sleepers(link);
      return;
    }
    while (true) {
      const std::uint32_t armed = ends_.receiver.arm(abi::wake_by_futex);
      if (link.publisher_status.load(std::memory_order_relaxed) == abi::gone) return;
      sleep_on_link(link, armed, forever);
    }
  }

 private:
  Ends ends_{0, 2};
};

}  // namespace

std::unique_ptr<Scenario> stream(const Traffic& traffic) {
  return std::make_unique<Stream>(traffic);
}
std::unique_ptr<Scenario> two_links() { return std::make_unique<TwoLinks>(); }
std::unique_ptr<Scenario> woken_from_within() { return std::make_unique<WokenFromWithin>(); }

const abi::Link& first_link() { return *reinterpret_cast<abi::Link*>(memories[0].bytes.data()); }

bool is_ticket(const void* word) {
  const std::span entries(reinterpret_cast<const abi::Entry*>(&first_link() + 1), max_capacity);
  return std::ranges::any_of(entries, [&](const auto& entry) { return word == &entry.ticket; });
}

}  // namespace tensorheap::model
