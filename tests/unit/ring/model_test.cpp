// The rings against two plain queues, through seeded interleavings of every operation.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "rings.hpp"

namespace tensorheap::testing {
namespace {

class RingModel {
 public:
  RingModel(std::uint32_t capacity, unsigned seed)
      : capacity_(capacity), rings_(capacity), chance_(seed) {}

  void step() {
    // The sides take turns at being the faster one, so that queues both fill and run dry.
    if (chance_() % 200 == 0) sender_share_ = 1 + chance_() % 9;
    const bool senders_turn = chance_() % 10 < sender_share_;
    switch (chance_() % 4) {
      case 0:
        senders_turn ? collect() : give_back();
        break;
      case 1:
        senders_turn ? drop() : take();
        break;
      default:
        senders_turn ? push() : peeked_ ? take() : peek();
    }
    ASSERT_FALSE(rings_.sender.broken());
    ASSERT_GE(rings_.sender.queued(), queue_.size());
    ASSERT_EQ(rings_.receiver.dropped(), dropped_);
    if (!queue_.empty()) {
      ASSERT_TRUE(rings_.receiver.ready());
    }
  }

  [[nodiscard]] std::uint64_t collected() const { return collected_; }
  [[nodiscard]] std::uint64_t races() const { return races_; }

 private:
  static std::uint32_t slot_of(std::uint64_t sequence) { return sequence * 7 % abi::max_slots; }

  void push() {
    if (held_.size() + returns_.size() + queue_.size() >= abi::return_capacity) return;
    if (rings_.sender.queued() == capacity_) {
      rings_.sender.skip();
      ++dropped_;
    } else {
      rings_.sender.push(header_for(next_, slot_of(next_)), {metadata_for(next_)});
      queue_.push_back(next_);
    }
    ++next_;
  }

  void drop() {
    const bool up_to_date = rings_.sender.queued() == queue_.size();
    const auto slot = rings_.sender.drop_oldest();
    ASSERT_EQ(slot.has_value(), up_to_date && !queue_.empty());
    if (slot) {
      ASSERT_EQ(*slot, slot_of(queue_.front()));
      queue_.pop_front();
      ++dropped_;
    }
    ASSERT_EQ(rings_.sender.queued(), queue_.size());
  }

  void peek() {
    peeked_ = rings_.receiver.peek(frame_);
    ASSERT_TRUE(peeked_ || queue_.empty());
  }

  void take() {
    if (!std::exchange(peeked_, false)) return;
    const bool still_there = !queue_.empty() && queue_.front() == frame_.sequence;
    ASSERT_EQ(rings_.receiver.take(), still_there);
    if (!still_there) {
      ++races_;
      return;
    }
    ASSERT_TRUE(is_whole(frame_));
    ASSERT_EQ(frame_.slot, slot_of(frame_.sequence));
    queue_.pop_front();
    held_.push_back(frame_.slot);
  }

  void give_back() {
    if (held_.empty()) return;
    std::swap(held_[chance_() % held_.size()], held_.back());
    returns_.push_back({held_.back(), chance_() % 2 == 0, chance_() % 2 == 0});
    held_.pop_back();
    rings_.receiver.give_back(returns_.back());
  }

  void collect() {
    rings_.sender.refresh();
    ASSERT_EQ(rings_.sender.queued(), queue_.size());
    for (; !returns_.empty(); returns_.pop_front(), ++collected_) {
      const auto returned = rings_.sender.collect();
      ASSERT_TRUE(returned);
      ASSERT_EQ(returned->slot, returns_.front().slot);
      ASSERT_EQ(returned->fenced, returns_.front().fenced);
      ASSERT_EQ(returned->spoiled, returns_.front().spoiled);
    }
    ASSERT_FALSE(rings_.sender.collect());
  }

  std::uint32_t capacity_;
  Rings rings_;
  std::mt19937 chance_;
  std::uint64_t sender_share_ = 5;
  FrameCopy frame_;
  bool peeked_ = false;

  std::deque<std::uint64_t> queue_;
  std::vector<std::uint32_t> held_;
  std::deque<Returned> returns_;
  std::uint64_t next_ = 0;
  std::uint64_t dropped_ = 0;
  std::uint64_t collected_ = 0;
  std::uint64_t races_ = 0;
};

TEST(Ring, BehavesAsTwoQueuesInEveryInterleaving) {
  for (const std::uint32_t capacity : {1U, 2U, 8U, abi::max_queue_capacity}) {
    RingModel model(capacity, capacity);
    // Until the ring of returned frames has wrapped.
    for (int step = 0; model.collected() <= abi::return_capacity + 100; ++step) {
      ASSERT_NO_FATAL_FAILURE(model.step()) << "capacity " << capacity << ", step " << step;
    }
    EXPECT_GT(model.races(), 100U) << "the sender seldom dropped a frame that was being read";
  }
}

TEST(Ring, SenderNoticesImpossiblePositionsAndKeepsItsOwn) {
  using Scribble = void (*)(abi::Link&);
  for (const Scribble scribble : std::initializer_list<Scribble>{
           [](abi::Link& link) { link.head = 4; }, [](abi::Link& link) { link.head = 0; },
           [](abi::Link& link) { link.head = ~std::uint64_t{0}; },
           [](abi::Link& link) { link.returned = abi::return_capacity + 1; },
           [](abi::Link& link) { link.returned = ~std::uint32_t{0}; }}) {
    Rings rings(4);
    for (std::uint32_t number = 0; number < 3; ++number) rings.sender.push({.slot = number}, {});
    ASSERT_EQ(rings.sender.drop_oldest(), 0U);
    scribble(rings.sender.link());
    rings.sender.refresh();
    EXPECT_TRUE(rings.sender.broken());
    EXPECT_EQ(rings.sender.queued(), 2U);
    EXPECT_FALSE(rings.sender.collect());
  }
}

TEST(Ring, SenderDropsTheSlotThatItSentWhateverTheEntrySays) {
  Rings rings(4);
  rings.sender.push({.slot = 5}, {});
  std::ranges::fill(rings.bytes().subspan(sizeof(abi::Link)), std::byte{0xff});
  EXPECT_EQ(rings.sender.drop_oldest(), 5U);
}

TEST(Ring, ReceiverBoundsTheMetadataOfAScribbledEntry) {
  Rings rings(1);
  rings.sender.push({}, {});
  reinterpret_cast<abi::Entry&>(rings.bytes()[sizeof(abi::Link)]).packed = ~std::uint64_t{0};
  FrameCopy frame;
  ASSERT_TRUE(rings.receiver.peek(frame));
  EXPECT_EQ(frame.metadata().size(), 256U);
}

}  // namespace
}  // namespace tensorheap::testing
