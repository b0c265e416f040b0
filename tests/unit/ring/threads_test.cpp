// The rings between two threads. The frames' contents are plain memory, so ThreadSanitizer reports
// any hand-off, drop or return that the rings fail to order.
#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <thread>

#include "rings.hpp"

namespace tensorheap::testing {
namespace {

using namespace std::chrono_literals;

struct Setting {
  bool lossless;
  bool sleeps;
  std::uint32_t depth;
};

class ThreadedStream {
 public:
  static constexpr std::uint64_t frames = 5000;
  static constexpr std::uint32_t hold = 2;

  explicit ThreadedStream(Setting setting)
      : setting_(setting), rings_(setting.depth), contents_(setting.depth + hold + 1) {
    free_.resize(contents_.size());
    std::iota(free_.begin(), free_.end(), 0);
  }

  void publish() {
    std::mt19937 chance(1);
    RingSender& ring = rings_.sender;
    for (std::uint64_t sequence = 0; sequence < frames; ++sequence) {
      while (free_.empty() || ring.queued() == setting_.depth) make_room();
      const std::uint32_t slot = free_.back();
      free_.pop_back();
      contents_[slot] = sequence;
      if (ring.push(header_for(sequence, slot), {metadata_for(sequence)}))
        wake_subscriber(ring.link());
      // Lets the receiver catch up at times, even on one core.
      if (chance() % 16 == 0) std::this_thread::yield();
    }
  }

  void subscribe() {
    std::mt19937 chance(2);
    std::vector<FrameCopy> held;
    for (std::uint64_t least = 0; least < frames; ++received_) {
      const FrameCopy& frame = held.emplace_back(receive());
      EXPECT_TRUE(is_whole(frame));
      EXPECT_TRUE(setting_.lossless ? frame.sequence == least : frame.sequence >= least);
      least = frame.sequence + 1;
      while (held.size() == hold || (!held.empty() && (least == frames || chance() % 2 == 0))) {
        std::swap(held[chance() % held.size()], held.back());
        EXPECT_EQ(contents_.at(held.back().slot), held.back().sequence) << "changed while held";
        rings_.receiver.give_back({held.back().slot});
        held.pop_back();
      }
    }
  }

  void check_totals() {
    collect_all();
    EXPECT_FALSE(rings_.sender.broken());
    EXPECT_EQ(received_ + rings_.receiver.dropped(), frames);
    std::vector<std::uint32_t> all(contents_.size());
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(free_);
    EXPECT_EQ(free_, all) << "a slot was lost, or came back twice";
  }

 private:
  void collect_all() {
    rings_.sender.refresh();
    while (const auto returned = rings_.sender.collect()) free_.push_back(returned->slot);
  }

  void make_room() {
    collect_all();
    if (!setting_.lossless && rings_.sender.queued() == setting_.depth) {
      if (const auto slot = rings_.sender.drop_oldest()) free_.push_back(*slot);
    } else if (free_.empty() || rings_.sender.queued() == setting_.depth) {
      std::this_thread::sleep_for(1us);
    }
  }

  FrameCopy receive() {
    RingReceiver& ring = rings_.receiver;
    FrameCopy frame;
    while (!ring.peek(frame) || !ring.take()) {
      if (!setting_.sleeps) {
        std::this_thread::yield();
        continue;
      }
      const std::uint32_t armed = ring.arm(abi::wake_by_futex);
      const auto start = std::chrono::steady_clock::now();
      if (!ring.ready()) sleep_on_link(ring.link(), armed, 60s);
      EXPECT_LT(std::chrono::steady_clock::now() - start, 59s) << "a wake-up was lost";
    }
    return frame;
  }

  Setting setting_;
  Rings rings_;
  std::vector<std::uint64_t> contents_;
  std::vector<std::uint32_t> free_;
  std::uint64_t received_ = 0;
};

class RingThreads : public ::testing::TestWithParam<Setting> {};

TEST_P(RingThreads, DeliverWholeFramesInOrderAndLoseNoSlot) {
  ThreadedStream stream(GetParam());
  std::thread subscriber([&] { stream.subscribe(); });
  stream.publish();
  subscriber.join();
  stream.check_totals();
}

void PrintTo(const Setting& setting, std::ostream* out) {  // NOLINT: GoogleTest's name.
  *out << (setting.lossless ? "lossless" : "latest") << (setting.sleeps ? "_asleep_" : "_polling_")
       << setting.depth;
}

INSTANTIATE_TEST_SUITE_P(Ring, RingThreads,
                         ::testing::Values(Setting{false, false, 1}, Setting{false, true, 1},
                                           Setting{false, false, 4}, Setting{false, true, 4},
                                           Setting{true, true, 1}, Setting{true, false, 64},
                                           Setting{true, true, 64}));

}  // namespace
}  // namespace tensorheap::testing
