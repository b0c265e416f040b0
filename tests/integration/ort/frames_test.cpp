// Records, sizes that vary, and batches.
#include "fixture.hpp"

namespace tensorheap::testing {

using namespace std::chrono_literals;
using Floats = std::vector<float>;

class Frames : public Runtime {
 public:
  void open(const std::string& model, const Layout& from, const Layout& to) {
    session = load(model + ".onnx", allocator.get());
    binding = must(ort::Binding::create(session));
    source = must(client.publish("in", from));
    stage = must(client.subscribe("in", {.depth = 4, .hold = 4}));
    results = must(client.publish("out", to, {.hold = 4}));
    reader = must(client.subscribe("out"));
  }

  static Array array(const Floats& values, std::string_view field = {}) {
    return {std::as_bytes(std::span(values)), {}, field};
  }
  Frame received(const std::vector<Array>& arrays) {
    must(source.send(arrays));
    return must(stage.receive(60s));
  }
  std::vector<OutgoingFrame> acquired(std::size_t count) {
    std::vector<OutgoingFrame> frames(count);
    for (OutgoingFrame& frame : frames) frame = must(results.acquire(60s));
    return frames;
  }
  /// What a subscriber finds in `frame`.
  ReadView delivered(OutgoingFrame& frame) {
    must(frame.send());
    return must(must(reader.receive(60s)).read());
  }
  static Floats field(const ReadView& view, std::string_view name) {
    const auto values = must(view.field(name)).as<float>();
    return {values.begin(), values.end()};
  }

  const Tensor up_to_4{{UpTo{4}}, DType::float32};
  const Tensor one{{1}, DType::float32};
  Ort::Session session{nullptr};
  std::optional<ort::Binding> binding;
  Publisher source, results;
  Subscriber stage, reader;
};

TEST_F(Frames, ARecordsFieldsGoToTheInputsAndOutputsOfTheirNames) {
  open("pair", record({{"b", up_to_4}, {"a", up_to_4}}),
       record({{"top", up_to_4}, {"sum", up_to_4}}));
  // Enough rounds that each buffer comes back with another size.
  for (std::size_t round = 0; round < 40; ++round) {
    const Floats a(round % 3 + 1, 1);
    const Floats b(a.size(), static_cast<float>(round));
    OutgoingFrame out = must(results.acquire());
    must(binding->bind_inputs(received({array(a, "a"), array(b, "b")})));
    must(binding->bind_outputs(out));
    must(binding->run());
    const ReadView view = delivered(out);
    EXPECT_EQ(field(view, "sum"), Floats(a.size(), b[0] + 1));
    EXPECT_EQ(field(view, "top"), Floats{b[0] + 1});
  }
}

TEST_F(Frames, ARecordInABufferStaysBoundAndInPlace) {
  const Tensor two{{2}, DType::float32};
  open("pair", one, one);
  Buffer in = must(client.allocate(record({{"a", two}, {"b", two}}), {.zero = true}));
  Buffer out = must(client.allocate(record({{"sum", two}, {"top", one}})));
  must(binding->bind_inputs(in));
  must(binding->bind_outputs(out));
  for (const float value : {3.0F, 5.0F}) {
    must(must(in.write()).field("b")).as<float>()[1] = value;
    must(binding->run());
    EXPECT_THAT(field(must(out.read()), "sum"), ElementsAre(0, value));
  }
}

TEST_F(Frames, AFieldThatTheModelLacksIsNamedAndLeavesNothingOnLoan) {
  open("square", record({{"x", one}, {"note", one}}), one);
  const Floats value{3};
  const std::vector arrays{array(value, "x"), array(value, "note")};
  const std::array held{received(arrays), received(arrays), received(arrays)};
  EXPECT_THAT(binding->bind_inputs(received(arrays)).error().message,
              HasSubstr("no input \"note\""));
  EXPECT_FALSE(stage.at_hold_limit());

  OutgoingFrame out = must(results.acquire());
  EXPECT_THAT(binding->bind_outputs(out).error().message, HasSubstr("is not a record"));
  must(binding->bind_input("x", held[0]));
  must(binding->bind_output("y", out));
  must(binding->run());
  EXPECT_THAT(values_of(delivered(out)), ElementsAre(9));
}

TEST_F(Frames, AnOutputWhoseSizeOnlyTheRunKnowsResizesItsFrame) {
  open("select", Tensor{{UpTo{8}}, DType::float32}, up_to_4);
  const auto select = [&](const Floats& values) -> Result<Floats> {
    OutgoingFrame out = must(results.acquire());
    must(binding->bind_input("x", received({array(values)})));
    must(binding->bind_output("y", out));
    return binding->run().map([&] { return values_of(delivered(out)); });
  };
  EXPECT_THAT(must(select({1, -2, 3})), ElementsAre(1, 3));
  EXPECT_THAT(must(select({-1})), IsEmpty());
  EXPECT_THAT(must(select({})), IsEmpty());
  EXPECT_THAT(select({1, 2, 3, 4, 5}).error().message, HasSubstr("output \"y\" does not fit"));
  EXPECT_THAT(must(select({1, 2, -3, 4, 5})), ElementsAre(1, 2, 4, 5));
}

TEST_F(Frames, AFrameThatWasResizedIsWrittenInPlace) {
  open("square", up_to_4, up_to_4);
  OutgoingFrame out = must(results.acquire());
  must(out.resize({2}));
  must(binding->bind_input("x", received({array({2, 3})})));
  must(binding->bind_output("y", out));
  const std::uint64_t allocations = pool->stats().allocations;
  must(binding->run());
  EXPECT_EQ(pool->stats().allocations, allocations);
  EXPECT_THAT(values_of(delivered(out)), ElementsAre(4, 9));
}

TEST_F(Frames, AFrameThatWasSentBeforeTheRunIsNotWritten) {
  open("square", up_to_4, up_to_4);
  OutgoingFrame out = must(results.acquire());
  must(binding->bind_input("x", received({array({2})})));
  must(binding->bind_output("y", out));
  must(out.send());
  EXPECT_EQ(code_of(binding->run()), Code::closed);
}

TEST_F(Frames, ImagesVaryToo) {
  const Image crop{"GRAY8", UpTo{64}, UpTo{64}};
  open("gray", crop, crop);
  const std::array<std::uint8_t, 6> pixels{1, 2, 3, 4, 5, 6};
  OutgoingFrame out = must(results.acquire());
  must(binding->bind_input("x", received({Array{std::as_bytes(std::span(pixels)), {2, 3}}})));
  must(binding->bind_output("y", out));
  must(binding->run());
  const ReadView view = delivered(out);
  EXPECT_EQ(to_string(view.layout()), "GRAY8 3x2");
  EXPECT_TRUE(std::ranges::equal(view.plane(0).row(1), std::as_bytes(std::span(pixels)).last(3)));
}

TEST_F(Frames, EachFrameOfABatchGetsItsOwnOutput) {
  open("rows", record({{"x", up_to_4}, {"gain", one}}), record({{"y", up_to_4}, {"top", one}}));
  for (const std::size_t count : {3, 1, 4, 2}) {
    const Floats x{1, 2};
    for (std::size_t item = 0; item < count; ++item) {
      const Floats gain{static_cast<float>(count + item)};
      must(source.send(std::vector{array(x, "x"), array(gain, "gain")}));
    }
    std::vector<OutgoingFrame> outs = acquired(count);
    must(binding->bind_inputs(must(stage.receive_batch(4))));
    must(binding->bind_outputs(outs));
    must(binding->run());
    for (std::size_t item = 0; item < count; ++item) {
      const ReadView view = delivered(outs[item]);
      const auto gain = static_cast<float>(count + item);
      EXPECT_THAT(field(view, "y"), ElementsAre(gain, 2 * gain));
      EXPECT_THAT(field(view, "top"), ElementsAre(2 * gain));
    }
  }
}

TEST_F(Frames, AFixedBatchIsPaddedWithZerosAndNeverCutShort) {
  open("three_rows", up_to_4, up_to_4);
  std::vector<Frame> batch;
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) batch.push_back(received({array({value, 9})}));
  EXPECT_THAT(binding->bind_input("x", batch).error().message, HasSubstr("at most 3"));
  must(binding->bind_input("x", std::span(batch).first(3)));
  must(binding->bind_input("x", std::span(batch).first(2)));
  must(binding->run());
  const auto* padded = Ort::ConstValue(must(binding->output("y"))).GetTensorData<float>();
  EXPECT_THAT(Floats(padded, padded + 6), ElementsAre(-1, -9, -2, -9, 0, 0));

  std::vector<OutgoingFrame> outs = acquired(1);
  must(binding->bind_input("x", std::span(batch).last(1)));
  must(binding->bind_output("y", outs));
  must(binding->run());
  EXPECT_THAT(values_of(delivered(outs[0])), ElementsAre(-4, -9));
}

TEST_F(Frames, ABatchThatDoesNotAddUpIsRefused) {
  open("rows", record({{"x", up_to_4}, {"gain", one}}), up_to_4);
  std::vector<Frame> batch;
  EXPECT_THAT(binding->bind_inputs(batch).error().message, HasSubstr("no frames"));
  const Floats gain{1};
  for (const Floats& x : {Floats{1}, Floats{2}, Floats{3, 4}}) {
    batch.push_back(received({array(x, "x"), array(gain, "gain")}));
  }
  EXPECT_THAT(binding->bind_inputs(batch).error().message,
              HasSubstr("cannot stack float32[1,1] and float32[1,2]"));

  std::vector<OutgoingFrame> outs = acquired(1);
  must(binding->bind_inputs(std::span(batch).first(2)));
  must(binding->bind_output("y", outs));
  EXPECT_THAT(binding->run().error().message, HasSubstr("a batch of 2, and was bound to 1"));
}

TEST_F(Frames, ABatchOfRequestsIsAnsweredInOneRun) {
  open("three_rows", one, one);
  Service service = must(client.serve("negate", up_to_4));
  Caller caller = must(client.caller("negate"));
  const std::array arguments{floats({1, 2}), floats({3, 4})};
  std::array pending{must(caller.submit(arguments[0])), must(caller.submit(arguments[1]))};

  std::vector<ServiceRequest> requests = must(service.receive_batch(2, 60s, 60s));
  std::vector<OutgoingFrame> replies;
  replies.reserve(requests.size());
  for (ServiceRequest& request : requests) replies.push_back(must(request.acquire_reply(60s)));
  must(binding->bind_input("x", requests));
  must(binding->bind_output("y", replies));
  must(binding->run());
  for (OutgoingFrame& reply : replies) must(reply.send());
  EXPECT_THAT(values_of(must(must(pending[1].result(60s)).read())), ElementsAre(-3, -4));
  EXPECT_THAT(values_of(must(must(pending[0].result(60s)).read())), ElementsAre(-1, -2));
}

}  // namespace tensorheap::testing
