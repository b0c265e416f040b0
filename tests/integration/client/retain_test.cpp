// Retained frames reach each late subscriber once.
#include "fixture.hpp"

namespace tensorheap::testing {

class Retain : public WithDaemon {
 protected:
  Publisher retaining(std::uint32_t count, const Layout& layout = Blob{1}) {
    return must(client.publish("state", layout, {.retain = count}));
  }
  Subscriber late(const SubscribeOptions& options = {}) {
    return must(other.subscribe("state", options));
  }
};

TEST_F(Retain, ALateSubscriberStartsWithTheLastFramesWhileThePublisherMakesNoCall) {
  Publisher publisher = retaining(2);
  for (int value = 0; value < 20; ++value) send_value(publisher, value);
  Subscriber first = late();
  Subscriber shallow = late({.depth = 1});
  EXPECT_THAT(drain(first), ElementsAre(18, 19));
  EXPECT_THAT(drain(shallow), ElementsAre(19));
  send_value(publisher, 20);
  EXPECT_THAT(drain(first), ElementsAre(20));
  EXPECT_EQ(first.dropped(), 0);
}

TEST_F(Retain, ItGetsThemOnceIfThePublisherMovesFirst) {
  Publisher publisher = retaining(1);
  Subscriber early = late();
  send_value(publisher, 1);
  Subscriber subscriber = late({.policy = Policy::lossless});
  send_value(publisher, 2);
  EXPECT_THAT(drain(subscriber), ElementsAre(1, 2));
  EXPECT_THAT(drain(early), ElementsAre(1, 2));
}

TEST_F(Retain, ARetainedFrameHasAllThatItWasSentWith) {
  Publisher publisher = retaining(1, Tensor{{UpTo{9}}});
  const std::array bytes{std::byte{1}, std::byte{2}};
  const Origin origin{"camera", 3, 4};
  must(publisher.send(Array{}));
  must(publisher.send(Array{bytes}, {.timestamp = 77, .metadata = bytes, .origin = origin}));
  const Frame frame = must(late().receive(patience));
  EXPECT_EQ(std::tuple(frame.sequence(), frame.timestamp(), frame.origin()),
            std::tuple(1, 77, origin));
  EXPECT_TRUE(std::ranges::equal(frame.metadata(), bytes));
  EXPECT_TRUE(std::ranges::equal(must(frame.read()).bytes(), bytes));
}

TEST_F(Retain, ItDoesNotChangeUnderItsReader) {
  Publisher publisher = retaining(1);
  send_value(publisher, 1);
  Subscriber subscriber = late();
  const Frame held = must(subscriber.receive(patience));
  for (int value = 2; value < 100; ++value) send_value(publisher, value);
  EXPECT_EQ(first_byte(held), 1);
}

TEST_F(Retain, ItOutlastsFinishAndARestartButNotClose) {
  Publisher publisher = retaining(1);
  send_value(publisher, 5);
  publisher.finish();
  for (int round = 0; round < 2; ++round) {
    Subscriber subscriber = late();
    EXPECT_EQ(first_byte(must(subscriber.receive(patience))), 5);
    EXPECT_EQ(code_of(subscriber.receive(patience)), Code::end_of_stream);
    daemon.crash();
  }
  publisher.close();
  EXPECT_EQ(code_of(late().receive(20ms)), Code::timeout);
}

TEST_F(Retain, APatternGetsTheLastFrameOfEachStreamAndAGroupGetsItOnce) {
  std::array publishers{must(client.publish("map/a", Blob{1}, {.retain = 1})),
                        must(client.publish("map/b", Blob{1}, {.retain = 1}))};
  send_value(publishers[0], 1);
  send_value(publishers[1], 2);
  const SubscribeOptions options{.pattern = true, .group = "planners"};
  Subscriber first = must(other.subscribe("map/*", options));
  Subscriber second = must(other.subscribe("map/*", options));
  EXPECT_THAT(drain(first), UnorderedElementsAre(1, 2));
  EXPECT_THAT(drain(second), IsEmpty());
}

TEST_F(Retain, AJoinDuringSendsMissesNothingAndRepeatsNothing) {
  Publisher publisher = retaining(2, Tensor{{1}, DType::uint64});
  const auto send_number = [&](std::uint64_t number) {
    must(publisher.send(Array{std::as_bytes(std::span(&number, 1))}, {}, patience));
  };
  send_number(0);
  const std::jthread sender([&](const std::stop_token& stop) {
    for (std::uint64_t number = 1; !stop.stop_requested(); ++number) send_number(number);
  });
  for (int round = 0; round < 40; ++round) {
    Subscriber subscriber = late({.policy = Policy::lossless});
    std::optional<std::uint64_t> next;
    for (int count = 0; count < 6; ++count) {
      const Frame frame = must(subscriber.receive(patience));
      EXPECT_EQ(frame.sequence(), next.value_or(frame.sequence()));
      EXPECT_EQ(must(frame.read()).as<std::uint64_t>()[0], frame.sequence());
      next = frame.sequence() + 1;
    }
  }
}

TEST_F(Retain, TheLimitIsStated) {
  EXPECT_THAT(message_of(client.publish("state", Blob{1}, {.retain = 9})), HasSubstr("8"));
}

}  // namespace tensorheap::testing
