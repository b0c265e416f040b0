// Sizes that vary, records, arrays and origins.
#include <numeric>

#include "fixture.hpp"

namespace tensorheap::testing {

class Sizes : public WithDaemon {
 protected:
  using Ints = std::vector<std::int32_t>;

  void open(const Layout& layout, const SubscribeOptions& options = {}) {
    publisher = must(client.publish("results", layout));
    subscriber = must(other.subscribe("results", options));
  }
  static Array array(const Ints& values, std::string_view field = {}) {
    return {std::as_bytes(std::span(values)), {}, field};
  }
  static Ints ints(const auto& view) {
    const auto values = view.template as<std::int32_t>();
    return {values.begin(), values.end()};
  }

  const Tensor pairs{{UpTo{100}, 2}, DType::int32};
  const Layout result = record({{"pairs", pairs}, {"mask", Image{"GRAY8", UpTo{64}, UpTo{48}}}});
  Publisher publisher;
  Subscriber subscriber;
};

TEST_F(Sizes, EachFrameArrivesAtItsOwnSizeInWhicheverBuffer) {
  open(pairs);
  for (std::size_t round = 0; round < 50; ++round) {
    Ints values(2 * (round * 37 % 101));
    std::iota(values.begin(), values.end(), round);
    must(publisher.send(array(values)));
    const Frame frame = must(subscriber.receive(0s));
    EXPECT_THAT(std::get<Tensor>(frame.layout()).shape, ElementsAre(values.size() / 2, 2));
    EXPECT_EQ(frame.used(), values.size() * 4);
    EXPECT_EQ(ints(must(frame.read())), values);
  }
}

TEST_F(Sizes, AFrameIsAcquiredAtItsLargestAndShorteningKeepsItsContents) {
  open(pairs);
  for (int round = 0; round < 20; ++round) {
    OutgoingFrame frame = must(publisher.acquire());
    ASSERT_EQ(to_string(frame.layout()), "int32[100,2]");
    std::ranges::fill(must(frame.write()).as<std::int32_t>(), round);
    must(frame.resize({1, 2}));
    must(frame.send());
    EXPECT_THAT(ints(must(must(subscriber.receive(0s)).read())), ElementsAre(round, round));
  }
}

TEST_F(Sizes, HeldFramesKeepTheirSizesWhileOthersArrive) {
  open(pairs);
  must(publisher.send(array({1, 2})));
  const ReadView held = must(must(subscriber.receive(0s)).read());
  for (int round = 0; round < 30; ++round) {
    must(publisher.send(array({3, 4, 5, 6})));
    must(subscriber.receive(0s));
  }
  EXPECT_EQ(to_string(held.layout()), "int32[1,2]");
  EXPECT_THAT(ints(held), ElementsAre(1, 2));
}

TEST_F(Sizes, ASizeBeyondItsBoundIsRefusedAndTheFrameIsUnchanged) {
  open(pairs);
  OutgoingFrame frame = must(publisher.acquire());
  must(frame.resize({3, 2}));
  EXPECT_THAT(message_of(frame.resize({101, 2})), AllOf(HasSubstr("101"), HasSubstr("100")));
  EXPECT_FALSE(frame.resize({3, 1}));
  EXPECT_FALSE(frame.resize({3}));
  EXPECT_EQ(to_string(frame.layout()), "int32[3,2]");
  frame.release();
  // More often than the hold, so a refused send must have given its frame back.
  for (int round = 0; round < 5; ++round) {
    EXPECT_THAT(message_of(publisher.send(array(Ints(202)), {}, patience)), HasSubstr("100"));
  }
  EXPECT_EQ(must(publisher.send(array({1, 2}), {}, 0s)), 0);
}

TEST_F(Sizes, ARecordsFieldsVaryEachOnItsOwn) {
  open(result);
  OutgoingFrame out = must(publisher.acquire());
  must(out.resize("pairs", {1, 2}));
  must(out.resize("mask", {2, 3}));
  EXPECT_THAT(message_of(out.resize("boxes", {1, 2})),
              AllOf(HasSubstr("boxes"), HasSubstr("mask")));
  {
    const WriteView view = must(out.write());
    std::ranges::fill(must(view.field("pairs")).as<std::int32_t>(), 7);
    must(view.field("mask")).plane(0).row(1)[2] = std::byte{9};
  }
  must(out.send());

  const ReadView view = must(must(subscriber.receive(0s)).read());
  EXPECT_EQ(to_string(view.layout()), "{pairs: int32[1,2], mask: GRAY8 3x2}");
  EXPECT_THAT(ints(must(view.field("pairs"))), ElementsAre(7, 7));
  EXPECT_EQ(must(view.field("mask")).plane(0).row(1).back(), std::byte{9});
  EXPECT_EQ(code_of(view.field("boxes")), Code::not_found);
}

TEST_F(Sizes, ARecordIsSentFromOneArrayForEachField) {
  open(result);
  const Ints values{1, 2, 3, 4};
  const Array no_mask{.shape = {0, 0}, .field = "mask"};
  EXPECT_THAT(message_of(publisher.send(array(values, "pairs"))), HasSubstr("\"mask\""));
  must(publisher.send(std::array{no_mask, array(values, "pairs")}));
  const ReadView view = must(must(subscriber.receive(0s)).read());
  EXPECT_EQ(ints(must(view.field("pairs"))), values);
  EXPECT_EQ(must(view.field("mask")).size(), 0);
}

TEST_F(Sizes, RecordsAndEmptyTensorsAreAllocatedAndShared) {
  const Tensor none{{0, 6}, DType::float32};
  Buffer both = must(client.allocate(record({{"none", none}, {"one", Tensor{{}, DType::int32}}})));
  must(must(both.write()).field("one")).as<std::int32_t>()[0] = 5;
  const ReadView view = must(must(other.open(must(both.share()))).read());
  EXPECT_THAT(ints(must(view.field("one"))), ElementsAre(5));
  EXPECT_EQ(must(view.field("none")).size(), 0);
  const Buffer empty = must(client.allocate(none));
  EXPECT_EQ(must(must(other.open(must(empty.share()))).read()).size(), 0);
}

TEST_F(Sizes, TheMostSizesMetadataAndOriginFitInOneFrame) {
  std::vector<Field> fields;
  fields.reserve(max_fields);
  for (std::size_t index = 0; index < max_fields; ++index) {
    fields.push_back({"f" + std::to_string(index), Tensor{{UpTo{40}, UpTo{3}}}});
  }
  open(record(fields));
  const std::vector metadata(max_metadata_size, std::byte{3});
  const Origin origin{std::string(255, 'x'), ~0ULL, ~0ULL - 1};
  OutgoingFrame out = must(publisher.acquire());
  for (std::size_t index = 0; index < max_fields; ++index) {
    must(out.resize(fields[index].name, {index, index % 4}));
  }
  const Layout sent = out.layout();
  must(out.send({.metadata = metadata, .origin = origin}));
  const Frame frame = must(subscriber.receive(0s));
  EXPECT_EQ(frame.layout(), sent);
  EXPECT_EQ(frame.origin(), origin);
  EXPECT_TRUE(std::ranges::equal(frame.metadata(), metadata));
}

TEST_F(Sizes, ALatestQueueDropsFramesWithTheirSizes) {
  open(pairs, {.depth = 2});
  for (std::size_t count = 1; count <= 9; ++count) must(publisher.send(array(Ints(2 * count))));
  EXPECT_EQ(must(subscriber.receive(0s)).size(), 8 * 8);
  EXPECT_EQ(must(subscriber.receive(0s)).size(), 9 * 8);
}

TEST_F(Sizes, TheSubscriberKnowsTheBoundsBeforeAnyFrame) {
  subscriber = must(other.subscribe("results"));
  EXPECT_FALSE(subscriber.connected());
  EXPECT_EQ(subscriber.layout(), std::nullopt);
  publisher = must(client.publish("results", pairs));
  ASSERT_TRUE(eventually([&] { return subscriber.connected(); }));
  EXPECT_EQ(to_string(subscriber.layout().value()), "int32[<=100,2]");
  EXPECT_EQ(to_string(publisher.layout()), "int32[<=100,2]");
  publisher.close();
  EXPECT_TRUE(eventually([&] { return !subscriber.connected(); }));
}

TEST_F(Sizes, AnExpectedBoundAdmitsOnlyWhatLiesWithinIt) {
  open(pairs, {.layout = Tensor{{UpTo{200}, 2}, DType::int32}});
  EXPECT_EQ(code_of(other.subscribe("results", {.layout = Tensor{{UpTo{99}, 2}, DType::int32}})),
            Code::layout_mismatch);
  EXPECT_EQ(code_of(other.subscribe("results", {.layout = largest(pairs)})), Code::layout_mismatch);
}

TEST_F(Sizes, AForwardedFrameKeepsItsSizeAndOrigin) {
  open(pairs);
  Publisher onward = must(other.publish("onward", pairs, {.forward_only = true}));
  Subscriber sink = must(client.subscribe("onward"));
  for (std::size_t count = 0; count < 30; ++count) {
    const Ints values(2 * (count % 7), 1);
    must(publisher.send(array(values)));
    Frame frame = must(subscriber.receive(patience));
    const Origin origin = frame.origin();
    must(onward.forward(frame, {}, patience));
    const Frame last = must(sink.receive(patience));
    EXPECT_EQ(ints(must(last.read())), values);
    EXPECT_EQ(std::tuple(last.stream(), last.origin()), std::tuple("onward", origin));
  }
}

TEST_F(Sizes, ACauseGivesItsOriginAndTimeThroughAnyNumberOfStages) {
  open(pairs);
  Publisher camera = must(other.publish("camera", Blob{1}));
  Subscriber pictures = must(client.subscribe("camera"));
  send_value(camera, 0);
  must(pictures.receive(0s));
  send_value(camera, 1, {.timestamp = 77});
  Frame cause = must(pictures.receive(0s));
  const Origin origin = cause.origin();
  EXPECT_EQ(std::tuple(origin.stream, origin.sequence), std::tuple("camera", 1));
  for (int stage = 0; stage < 3; ++stage) {
    must(publisher.send(array({}), {.cause = &cause}));
    cause = must(subscriber.receive(0s));
    EXPECT_EQ(std::tuple(cause.origin(), cause.timestamp()), std::tuple(origin, 77));
  }
  must(publisher.send(array({})));
  EXPECT_EQ(must(subscriber.receive(0s)).origin().stream, "results");
}

TEST_F(Sizes, ABadCauseOrOriginIsRefused) {
  open(pairs);
  const Frame released;
  EXPECT_EQ(code_of(publisher.send(array({}), {.cause = &released})), Code::closed);
  EXPECT_THAT(message_of(publisher.send(array({}), {.origin = Origin{std::string(256, 'x')}})),
              HasSubstr("255"));
  EXPECT_EQ(code_of(subscriber.receive(0s)), Code::timeout);
}

TEST_F(Sizes, ARestartedPublisherRepeatsNoOrigin) {
  open(pairs);
  must(publisher.send(array({})));
  const Origin first = must(subscriber.receive(0s)).origin();
  publisher.close();
  daemon.crash();
  publisher = must(client.publish("results", pairs));
  must(publisher.send(array({}), {}, patience));
  const Origin second = must(subscriber.receive(patience)).origin();
  EXPECT_EQ(first.sequence, second.sequence);
  EXPECT_NE(first.epoch, second.epoch);
}

TEST_F(Sizes, AReaderInAnotherThreadSeesEachSizeWhole) {
  open(pairs, {.policy = Policy::lossless});
  const std::jthread sender([&] {
    for (int count = 0; count < 2000; ++count) {
      must(publisher.send(array(Ints(2 * (count % 101), count)), {}, patience));
    }
  });
  for (int count = 0; count < 2000; ++count) {
    const Frame frame = must(subscriber.receive(patience));
    EXPECT_EQ(ints(must(frame.read())), Ints(2 * (count % 101), count));
  }
}

}  // namespace tensorheap::testing
