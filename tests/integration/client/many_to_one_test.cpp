// Shared streams, patterns and batches.
#include <future>
#include <map>

#include "fixture.hpp"

namespace tensorheap::testing {

class ManyToOne : public WithDaemon {
 protected:
  Publisher shared(const Layout& layout = Blob{1}) {
    return must(client.publish("results", layout, {.shared = true}));
  }
};

TEST_F(ManyToOne, EveryPublisherOfASharedStreamMustSaySoAndAgree) {
  const Publisher first = shared();
  EXPECT_EQ(code_of(other.publish("results", Blob{1})), Code::already_published);
  const auto unlike = other.publish("results", Blob{2}, {.shared = true});
  EXPECT_EQ(code_of(unlike), Code::layout_mismatch);
  EXPECT_THAT(message_of(unlike), AllOf(HasSubstr("1 bytes"), HasSubstr("2 bytes")));
  const Publisher alone = must(client.publish("alone", Blob{1}));
  EXPECT_EQ(code_of(other.publish("alone", Blob{1}, {.shared = true})), Code::already_published);
}

TEST_F(ManyToOne, BusyPublishersTakeTurns) {
  std::array publishers{shared(), shared()};
  Subscriber subscriber = must(other.subscribe("results"));
  for (int value = 0; value < 8; ++value) send_value(publishers.at(value / 4), value);
  EXPECT_THAT(drain(subscriber), ::testing::AnyOf(ElementsAre(0, 4, 1, 5, 2, 6, 3, 7),
                                                  ElementsAre(4, 0, 5, 1, 6, 2, 7, 3)));
}

TEST_F(ManyToOne, ASharedStreamEndsWithItsLastPublisher) {
  std::array publishers{shared(), shared()};
  Subscriber subscriber = must(other.subscribe("results"));
  send_value(publishers[0], 1);
  publishers[0].finish();
  EXPECT_EQ(first_byte(must(subscriber.receive(patience))), 1);
  EXPECT_EQ(code_of(subscriber.receive(20ms)), Code::timeout);
  send_value(publishers[1], 2);
  publishers[1].finish();
  EXPECT_EQ(first_byte(must(subscriber.receive(patience))), 2);
  EXPECT_EQ(code_of(subscriber.receive(patience)), Code::end_of_stream);
}

TEST_F(ManyToOne, OrderHoldsForEachOfManyThreads) {
  Subscriber subscriber = must(other.subscribe("results", {.policy = Policy::lossless}));
  std::array publishers{shared(), shared(), shared(), shared()};
  std::vector<std::jthread> threads;
  threads.reserve(publishers.size());
  for (Publisher& publisher : publishers) {
    threads.emplace_back([&] {
      for (int value = 0; value < 250; ++value) send_value(publisher, value);
      publisher.finish();
    });
  }
  std::map<std::uint64_t, int> counts;
  Result<Frame> frame;
  for (; (frame = subscriber.receive(patience)); frame->release()) {
    EXPECT_EQ(first_byte(*frame), counts[frame->origin().epoch]++);
  }
  EXPECT_EQ(code_of(frame), Code::end_of_stream);
  EXPECT_THAT(counts,
              AllOf(::testing::SizeIs(4), ::testing::Each(::testing::Pair(::testing::_, 250))));
}

TEST_F(ManyToOne, APatternTakesStreamsOfAnyLayoutNowAndLaterAndNeverEnds) {
  Publisher early = must(client.publish("cam/0", Blob{1}));
  Publisher unrelated = must(client.publish("mic/0", Blob{1}));
  Subscriber cameras = must(other.subscribe("cam/*", {.pattern = true}));
  Publisher late = must(client.publish("cam/1", Image{"GRAY8", 4, 4}));
  for (Publisher* publisher : {&unrelated, &early, &late}) {
    send_value(*publisher, 1);
    publisher->finish();
  }
  std::array frames{must(cameras.receive(patience)), must(cameras.receive(patience))};
  EXPECT_THAT((std::array{frames[0].stream(), frames[1].stream()}),
              UnorderedElementsAre("cam/0", "cam/1"));
  EXPECT_EQ(code_of(cameras.receive(patience)), Code::hold_limit);
  frames = {};
  EXPECT_EQ(code_of(cameras.receive(20ms)), Code::timeout);
}

TEST_F(ManyToOne, APatternsSleeperWakesForAnyStreamEvenAfterARestart) {
  Subscriber cameras = must(other.subscribe("cam/*", {.wait = Wait::sleep, .pattern = true}));
  std::vector<Publisher> publishers;
  for (int index = 0; index < 12; ++index) {
    if (index == 6) daemon.crash();
    auto woken = std::async(std::launch::async, [&] { return cameras.receive(patience); });
    publishers.push_back(must(client.publish("cam/" + std::to_string(index), Blob{1})));
    Publisher& chosen = publishers[index % 2 == 0 ? index : index / 2];
    send_value(chosen, index);
    EXPECT_EQ(must(woken.get()).stream(), chosen.name());
  }
}

TEST_F(ManyToOne, APatternsFdIsReadableForAnyStreamAndThenQuiet) {
  Subscriber cameras = must(other.subscribe("cam/?", {.pattern = true}));
  const int fd = must(cameras.fd());
  std::array publishers{must(client.publish("cam/0", Blob{1})),
                        must(client.publish("cam/1", Blob{1}))};
  for (Publisher& publisher : publishers) {
    send_value(publisher, 1);
    Frame frame;
    while (!frame && readable(fd, patience)) frame = must(cameras.try_receive());
    EXPECT_EQ(frame.stream(), publisher.name());
    EXPECT_FALSE(must(cameras.try_receive()));
  }
  EXPECT_FALSE(readable(fd, 0s));
}

TEST_F(ManyToOne, AFrameKnowsItsStreamAfterEveryoneHasLeft) {
  Subscriber cameras = must(other.subscribe("cam/*", {.pattern = true}));
  Publisher camera = must(client.publish("cam/a name too long to be stored in place", Blob{1}));
  const std::string name = camera.name();
  send_value(camera, 4);
  const Frame frame = must(cameras.receive(patience));
  camera = {};
  EXPECT_EQ(code_of(cameras.receive(20ms)), Code::timeout);
  cameras = {};
  other = {};
  EXPECT_EQ(std::tuple(frame.stream(), frame.origin().stream, first_byte(frame)),
            std::tuple(name, name, 4));
}

TEST_F(ManyToOne, ABatchIsBoundedByItsSizeTheHoldAndWhatHasCome) {
  Publisher publisher = shared();
  Subscriber subscriber = must(other.subscribe("results", {.depth = 8, .hold = 3}));
  EXPECT_EQ(code_of(subscriber.receive_batch(8, 1ms, 1ms)), Code::timeout);
  EXPECT_EQ(code_of(subscriber.receive_batch(0, 0s, 0s)), Code::invalid_argument);
  for (int value = 0; value < 6; ++value) send_value(publisher, value);
  // These would linger for ever if they were not full.
  EXPECT_EQ(must(subscriber.receive_batch(2, forever)).size(), 2);
  {
    const std::vector<Frame> batch = must(subscriber.receive_batch(8, forever));
    EXPECT_EQ(batch.size(), 3);
    EXPECT_EQ(code_of(subscriber.receive_batch(8)), Code::hold_limit);
  }
  const std::vector<Frame> rest = must(subscriber.receive_batch(8, forever, 20ms));
  ASSERT_EQ(rest.size(), 1);
  EXPECT_EQ(first_byte(rest[0]), 5);
}

TEST_F(ManyToOne, ABatchLingersForLateFramesButNotPastTheEnd) {
  Publisher publisher = shared();
  Subscriber subscriber = must(other.subscribe("results", {.hold = 8}));
  auto batch = std::async(std::launch::async, [&] { return subscriber.receive_batch(8, forever); });
  send_value(publisher, 1);
  EXPECT_EQ(batch.wait_for(20ms), std::future_status::timeout);
  send_value(publisher, 2);
  publisher.finish();
  EXPECT_EQ(must(batch.get()).size(), 2);
  EXPECT_EQ(code_of(subscriber.receive_batch(8)), Code::end_of_stream);
}

TEST_F(ManyToOne, ClosingEndsALingeringBatch) {
  Publisher publisher = shared();
  Subscriber subscriber = must(other.subscribe("results", {.hold = 8}));
  send_value(publisher, 1);
  auto batch = std::async(std::launch::async, [&] { return subscriber.receive_batch(8, forever); });
  EXPECT_EQ(batch.wait_for(20ms), std::future_status::timeout);
  subscriber.close();
  const auto frames = batch.get();
  // The thread may not have taken the frame yet.
  EXPECT_TRUE(frames ? first_byte(frames->at(0)) == 1 : frames.error().code == Code::closed);
}

}  // namespace tensorheap::testing
