#include <future>

#include "fixture.hpp"

namespace tensorheap::testing {

using Stream = WithDaemon;

TEST_F(Stream, FrameCarriesItsHeaderInTheSamePages) {
  Subscriber subscriber = must(other.subscribe("camera"));
  Publisher publisher = must(client.publish("camera", Image{"NV12", 64, 48}));
  for (const std::size_t size : {0, 1, 8, 25, 255, 256}) {
    std::vector<std::byte> metadata(size);
    for (std::size_t i = 0; i < size; ++i) metadata[i] = static_cast<std::byte>(i + size);
    OutgoingFrame out = must(publisher.acquire());
    const ino_t inode = inode_of(out);
    const auto sequence = must(out.send({.used = 10, .timestamp = 1234, .metadata = metadata}));
    const Frame in = must(subscriber.receive(0s));
    EXPECT_EQ(inode_of(in), inode);
    EXPECT_EQ(std::tuple(in.sequence(), in.used(), in.timestamp()), std::tuple(sequence, 10, 1234));
    EXPECT_TRUE(std::ranges::equal(in.metadata(), metadata));
    EXPECT_EQ(must(in.read()).plane(1).rows, 24);
  }
}

TEST_F(Stream, BadSendKeepsTheFrame) {
  Publisher publisher = must(client.publish("camera", Blob{10}));
  OutgoingFrame frame = must(publisher.acquire());
  const std::vector<std::byte> metadata(257);
  EXPECT_EQ(code_of(frame.send({.metadata = metadata})), Code::too_large);
  EXPECT_EQ(code_of(frame.send({.used = 11})), Code::invalid_argument);
  EXPECT_EQ(must(frame.send()), 0);
  EXPECT_EQ(code_of(frame.send()), Code::closed);
}

TEST_F(Stream, LatestDropsTheOldestAndCountsIt) {
  Publisher publisher = must(client.publish("camera", Blob{10}));
  Subscriber subscriber = must(other.subscribe("camera", {.depth = 2}));
  for (int value = 0; value < 10; ++value) send_value(publisher, value);
  EXPECT_EQ(subscriber.dropped(), 8);
  EXPECT_THAT(drain(subscriber), ElementsAre(8, 9));
  EXPECT_EQ(subscriber.dropped(), 8);
}

TEST_F(Stream, LosslessTimeoutNamesTheCulprit) {
  Publisher publisher = must(client.publish("camera", Blob{10}));
  Subscriber subscriber = must(other.subscribe("camera", {.policy = Policy::lossless, .depth = 2}));
  send_value(publisher, 1);
  send_value(publisher, 2);
  const auto blocked = publisher.acquire(10ms);
  ASSERT_EQ(code_of(blocked), Code::timeout);
  EXPECT_THAT(blocked.error().message, HasSubstr("second (pid"));
  auto unblocked = std::async([&] { return send_value(publisher, 3); });
  subscriber.close();
  EXPECT_EQ(unblocked.get(), 2);
}

TEST_F(Stream, ViewKeepsItsFrameOnLoan) {
  Publisher publisher = must(client.publish("camera", Blob{10}));
  Subscriber subscriber = must(other.subscribe("camera", {.hold = 1}));
  send_value(publisher, 1);
  ReadView view = must(must(subscriber.receive(0s)).read());
  EXPECT_EQ(code_of(subscriber.receive(forever)), Code::hold_limit);
  other.close();
  for (int value = 2; value < 50; ++value) send_value(publisher, value);
  EXPECT_EQ(view.data()[0], std::byte{1});
  EXPECT_EQ(publisher.subscribers(), 0);
}

TEST_F(Stream, FrameAcquiredBeforeAJoinIsStillOffered) {
  Publisher publisher = must(client.publish("camera", Blob{10}, {.hold = 4}));
  std::vector<OutgoingFrame> frames;
  while (auto frame = publisher.acquire(0s)) frames.push_back(std::move(*frame));
  Subscriber subscriber = must(other.subscribe("camera", {.policy = Policy::lossless, .depth = 1}));
  int value = 0;
  for (OutgoingFrame& frame : frames) {
    fill(frame, ++value);
    must(frame.send());
  }
  EXPECT_THAT(drain(subscriber), ElementsAre(1, 2, 3, 4));
}

TEST_F(Stream, SubscriberStaysThroughPublishersAndLayouts) {
  Subscriber subscriber = must(other.subscribe("camera", {.policy = Policy::lossless}));
  for (int value = 1; value <= 60; ++value) {
    Publisher publisher = must(client.publish("camera", Blob{std::uint64_t(value)}));
    send_value(publisher, value);
  }
  for (int value = 1; value <= 60; ++value) {
    const Frame frame = must(subscriber.receive(patience));
    EXPECT_EQ(std::pair(first_byte(frame), int(frame.size())), std::pair(value, value));
  }
  EXPECT_EQ(code_of(subscriber.receive(0s)), Code::timeout);
}

TEST_F(Stream, IdleSubscriberCountsThePublishersThatItSleptThrough) {
  Subscriber subscriber = must(other.subscribe("camera"));
  for (int value = 1; value <= 10; ++value) {
    Publisher publisher = must(client.publish("camera", Blob{1}));
    send_value(publisher, value);
  }
  EXPECT_THAT(drain(subscriber), ElementsAre(10));
  EXPECT_EQ(subscriber.dropped(), 9);
}

TEST_F(Stream, FinishEndsTheStreamAfterItsQueue) {
  Publisher publisher = must(client.publish("camera", Blob{1}));
  Subscriber subscriber = must(other.subscribe("camera"));
  send_value(publisher, 1);
  publisher.finish();
  EXPECT_THAT(drain(subscriber), ElementsAre(1));
  EXPECT_EQ(code_of(subscriber.receive(forever)), Code::end_of_stream);
  publisher = must(client.publish("camera", Blob{1}));
  send_value(publisher, 2);
  EXPECT_EQ(first_byte(must(subscriber.receive(patience))), 2);
}

TEST_F(Stream, LaterPublisherThatDoesNotSuitIsReportedOnce) {
  Subscriber subscriber = must(other.subscribe("camera", {.layout = Blob{1}}));
  const Publisher publisher = must(client.publish("camera", Blob{2}));
  EXPECT_EQ(code_of(subscriber.receive(patience)), Code::layout_mismatch);
  EXPECT_EQ(code_of(subscriber.receive(0s)), Code::timeout);
}

TEST_F(Stream, LatecomersNeedsMoveEveryoneToANewPool) {
  Publisher publisher = must(client.publish("camera", Image{"RGB", 10, 10}));
  Subscriber early = must(other.subscribe("camera"));
  send_value(publisher, 1);
  Subscriber late = must(other.subscribe("camera", {.needs = {.stride_alignment = 64}}));
  send_value(publisher, 2);
  const auto stride = [](Subscriber& one) {
    return must(must(one.receive(0s)).read()).plane(0).stride;
  };
  EXPECT_EQ(stride(early), 30);
  EXPECT_EQ(stride(early), 64);
  EXPECT_EQ(stride(late), 64);
  EXPECT_EQ(code_of(other.subscribe("camera", {.needs = {.packed_rows = true}})), Code::conflict);
}

TEST_F(Stream, JoinsAndLeavesLeaveNoFdBehind) {
  Publisher publisher = must(client.publish("camera", Blob{1}));
  Subscriber stays = must(other.subscribe("camera"));
  const auto churn = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      const Subscriber visitor = must(other.subscribe("camera"));
      for (int value = 0; value < 7; ++value) send_value(publisher, value);
      EXPECT_THAT(drain(stays), ElementsAre(3, 4, 5, 6));
    }
    return open_fds();
  };
  const auto settled = churn(5);
  EXPECT_LE(churn(100), settled + 18);
}

TEST_F(Stream, PublisherThatWasIdleLearnsOfEveryJoin) {
  Publisher publisher = must(client.publish("camera", Blob{1}));
  std::vector<Subscriber> subscribers(30);
  for (Subscriber& one : subscribers)
    one = must(other.subscribe("camera", {.depth = 1, .hold = 1}));
  for (int round = 0; round < 150; ++round) std::ignore = must(other.subscribe("camera"));
  ASSERT_EQ(publisher.subscribers(), subscribers.size());
}

class EveryWait : public WithDaemon, public ::testing::WithParamInterface<Wait> {};
INSTANTIATE_TEST_SUITE_P(Stream, EveryWait,
                         ::testing::Values(Wait::automatic, Wait::spin, Wait::sleep));

TEST_P(EveryWait, LosslessFramesArriveOnceAcrossThreads) {
  constexpr std::uint64_t count = 2000;
  Subscriber subscriber = must(other.subscribe(
      "camera", {.policy = Policy::lossless, .depth = 8, .hold = 3, .wait = GetParam()}));
  const auto consume = [&] {
    std::uint64_t sum = 0;
    while (const auto frame = subscriber.receive(patience)) {
      EXPECT_EQ(first_byte(*frame), frame->sequence() % 256);
      sum += frame->sequence() + 1;
    }
    return sum;
  };
  std::array consumers = {std::async(consume), std::async(consume), std::async(consume)};
  Publisher publisher = must(client.publish("camera", Blob{8}, {.wait = GetParam()}));
  for (std::uint64_t i = 0; i < count; ++i) send_value(publisher, int(i % 256));
  publisher.finish();
  std::uint64_t sum = 0;
  for (auto& consumer : consumers) sum += consumer.get();
  EXPECT_EQ(sum, count * (count + 1) / 2);
}

TEST_P(EveryWait, EndsByTimeoutInterruptOrClose) {
  std::atomic<int> asked = 0;
  std::atomic<bool> go_on = false;
  Client waiter = daemon.connect({.keep_waiting = [&] { return ++asked > 0 && go_on; }});
  Publisher publisher = must(waiter.publish("live", Blob{1}, {.hold = 1, .wait = GetParam()}));
  const OutgoingFrame only = must(publisher.acquire());
  Subscriber linked = must(waiter.subscribe("live", {.wait = GetParam()}));
  Subscriber alone = must(waiter.subscribe("absent", {.wait = GetParam()}));
  const std::vector<std::pair<std::function<Code(Timeout)>, std::function<void()>>> waits = {
      {[&](Timeout time) { return code_of(linked.receive(time)); }, [&] { linked.close(); }},
      {[&](Timeout time) { return code_of(alone.receive(time)); }, [&] { alone.close(); }},
      {[&](Timeout time) { return code_of(publisher.acquire(time)); }, [&] { publisher.close(); }}};
  for (const auto& [wait, close] : waits) {
    go_on = false;
    EXPECT_EQ(wait(forever), Code::interrupted);
    go_on = true;
    EXPECT_EQ(wait(5ms), Code::timeout);
    asked = 0;
    auto waiting = std::async(wait, forever);
    while (asked == 0) std::this_thread::yield();
    close();
    EXPECT_EQ(waiting.get(), Code::closed);
  }
}

TEST_F(Stream, SubscribersFdIsReadableWhileAFrameWaits) {
  Subscriber subscriber = must(other.subscribe("camera"));
  const int fd = must(subscriber.fd());
  const auto poll_for_frame = [&] {
    while (readable(fd, patience)) {
      if (const Frame frame = must(subscriber.try_receive())) return first_byte(frame);
    }
    return -1;
  };
  for (int value = 0; value < 6; value += 2) {
    Publisher publisher = must(client.publish("camera", Blob{1}));
    send_value(publisher, value);
    send_value(publisher, value + 1);
    EXPECT_EQ(poll_for_frame(), value);
    EXPECT_EQ(poll_for_frame(), value + 1);
    EXPECT_FALSE(readable(fd, 0s));
  }
}

TEST_F(Stream, PublishersFdIsReadableOnceThereIsRoom) {
  Publisher publisher = must(client.publish("camera", Blob{1}));
  Subscriber subscriber = must(other.subscribe("camera", {.policy = Policy::lossless, .depth = 1}));
  const int fd = must(publisher.fd());
  send_value(publisher, 1);
  EXPECT_FALSE(must(publisher.try_acquire()));
  EXPECT_FALSE(readable(fd, 0s));
  EXPECT_THAT(drain(subscriber), ElementsAre(1));
  EXPECT_TRUE(readable(fd, patience));
  EXPECT_TRUE(must(publisher.try_acquire()));
}

TEST_F(Stream, FlowsWhileTheDaemonIsStoppedAndAfterItsCrash) {
  Publisher publisher = must(client.publish("camera", Blob{1}));
  Subscriber subscriber = must(other.subscribe("camera"));
  daemon.stop();
  send_value(publisher, 1);
  EXPECT_THAT(drain(subscriber), ElementsAre(1));
  daemon.crash();
  Subscriber late = must(other.subscribe("camera"));
  send_value(publisher, 2);
  EXPECT_THAT(drain(subscriber), ElementsAre(2));
  EXPECT_THAT(drain(late), ElementsAre(2));
}

}  // namespace tensorheap::testing
