// MODELS names a folder of models. Suite AnyModel runs the one that MODEL names there.
#include <deque>
#include <random>

#include "fixture.hpp"

namespace tensorheap::testing {
namespace {

/// Random inputs in buffers, and what plain ONNX Runtime makes of copies of them.
class AnyModel : public Runtime {
 public:
  AnyModel() {
    Ort::Session plain = load(model, nullptr);
    input_names = plain.GetInputNames();
    output_names = plain.GetOutputNames();
    Ort::IoBinding binding(plain);
    for (std::size_t index = 0; index < input_names.size(); ++index) {
      const Tensor layout = must(ort::input_layout(plain, input_names[index]));
      const WriteView view = must(inputs.emplace_back(must(client.allocate(layout))).write());
      fill(view, layout.dtype);
      const auto type = plain.GetInputTypeInfo(index);
      const auto info = type.GetTensorTypeAndShapeInfo();
      Ort::Value copy =
          Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), info.GetShape().data(),
                                   layout.shape.size(), info.GetElementType());
      std::ranges::copy(view.bytes(), copy.GetTensorMutableData<std::byte>());
      binding.BindInput(input_names[index].c_str(), copy);
    }
    const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    for (const std::string& name : output_names) binding.BindOutput(name.c_str(), cpu);
    plain.Run({}, binding);
    for (const Ort::Value& value : binding.GetOutputValues()) {
      const auto bytes = bytes_of(value.GetConst());
      expected.emplace_back(bytes.begin(), bytes.end());
    }
  }

  static void fill(const WriteView& view, DType dtype) {
    std::mt19937 random(1);
    if (dtype == DType::float32) {
      for (float& value : view.as<float>()) value = static_cast<float>(random() % 1000) / 1000;
    } else {
      // As float16 these are between 0 and 2.
      for (std::byte& value : view.bytes()) value = std::byte(random() % 64);
    }
  }

  ort::Binding bind_inputs(Ort::Session& session) {
    auto binding = must(ort::Binding::create(session));
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      must(binding.bind_input(input_names[index], inputs[index]));
    }
    return binding;
  }

  std::string model = from_environment("MODEL");
  std::vector<std::string> input_names, output_names;
  std::deque<Buffer> inputs;
  std::vector<std::vector<std::byte>> expected;
};

TEST_F(AnyModel, BoundOutputsAreBitIdenticalAndAnotherProcessReadsThem) {
  Ort::Session session = load(model, allocator.get());
  ort::Binding binding = bind_inputs(session);
  std::deque<Buffer> outputs;
  for (const std::string& name : output_names) {
    outputs.push_back(must(client.allocate(must(ort::output_layout(session, name)))));
    must(binding.bind_output(name, outputs.back()));
  }
  // From the second run on, ONNX Runtime lays its tensors out in another way.
  for (int run = 0; run < 3; ++run) {
    for (Buffer& output : outputs) std::ranges::fill(must(output.write()).bytes(), std::byte{0xff});
    must(binding.run());
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      EXPECT_TRUE(another_process_reads(outputs[index], 0, expected[index]));
    }
  }
}

TEST_F(AnyModel, TheSessionsOwnTensorsAreInThePoolAndNoneLeaks) {
  EXPECT_EQ(pool->stats().allocations, 0U);
  {
    Ort::Session session = load(model, allocator.get());
    ort::Binding binding = bind_inputs(session);
    const PoolStats loaded = pool->stats();
    EXPECT_GT(loaded.bytes_in_use, 0U) << "weights";
    must(binding.run());
    EXPECT_GT(pool->stats().allocations, loaded.allocations + output_names.size());
    for (std::size_t index = 0; index < output_names.size(); ++index) {
      const auto bytes = bytes_of(Ort::ConstValue(must(binding.output(output_names[index]))));
      const PoolLocation place = must(pool->locate(bytes.data()));
      EXPECT_EQ(place.offset % 64, 0U);
      EXPECT_TRUE(another_process_reads(*place.buffer, place.offset, expected[index]));
    }
  }
  EXPECT_THAT(allocator->leak_check(), IsEmpty());
}

TEST_F(Runtime, APlantedLeakIsReported) {
  const std::int64_t length = 250;
  auto value = Ort::Value::CreateTensor<float>(allocator.get(), &length, 1);
  load("classifier.onnx", allocator.get());
  const auto leaks = allocator->leak_check();
  ASSERT_EQ(leaks.size(), 1U);
  EXPECT_EQ(leaks[0].address, value.GetTensorRawData());
  EXPECT_EQ(leaks[0].size, 1000U);
}

TEST_F(Runtime, AFullPoolFailsTheCallWithItsReason) {
  const auto small = must(Pool::create(client, {.max_size = 512 << 10}));
  const auto limited = must(ort::Allocator::create(*small));
  {
    Ort::Session session = load("classifier.onnx", limited.get());
    auto binding = must(ort::Binding::create(session));
    const Buffer image = must(client.allocate(Image{"RGB", 224, 224}));
    const Buffer gain = floats({1});
    must(binding.bind_input("image", image));
    must(binding.bind_input("gain", gain));
    EXPECT_THAT(binding.run().error().message, HasSubstr("max_size is 512"));
  }
  EXPECT_THAT(limited->leak_check(), IsEmpty());
}

TEST_F(Runtime, FramesAreBoundInPlaceForOneRun) {
  Ort::Session session = load("square.onnx", nullptr);
  auto binding = must(ort::Binding::create(session));
  const Tensor layout = must(ort::input_layout(session, "x", {2}));
  Publisher source = must(client.publish("x", layout));
  Publisher results = must(client.publish("y", layout));
  Subscriber stage = must(client.subscribe("x", {.hold = 1}));
  Subscriber reader = must(client.subscribe("y"));
  for (const float value : {2.0F, 3.0F, 4.0F}) {
    OutgoingFrame sent = must(source.acquire());
    std::ranges::fill(must(sent.write()).as<float>(), value);
    must(sent.send());

    OutgoingFrame out = must(results.acquire());
    const ino_t inode = inode_of(out);
    must(binding.bind_input("x", must(stage.receive())));
    must(binding.bind_output("y", out));
    must(binding.run());
    must(out.send());

    const Frame result = must(reader.receive());
    EXPECT_EQ(inode_of(result), inode);
    EXPECT_THAT(values_of(must(result.read())), ElementsAre(value * value, value * value));
  }
  EXPECT_THAT(binding.run().error().message, HasSubstr("input \"x\" is not bound"));
}

TEST_F(Runtime, BoundBuffersAreUsedInPlace) {
  Ort::Session session = load("square.onnx", allocator.get());
  auto binding = must(ort::Binding::create(session));
  Buffer arena = floats({0, 0, 0, 0});
  const Tensor pair{{2}, DType::float32};
  must(binding.bind_input({"x", 0, pair}, arena));
  must(binding.bind_output({"y", 8, pair}, arena));
  must(arena.write()).as<float>()[1] = 5;  // After the bind, so a copy would miss it.
  const std::uint64_t allocations = pool->stats().allocations;
  must(binding.run());
  EXPECT_THAT(values_of(must(arena.read())), ElementsAre(0, 5, 0, 25));
  EXPECT_EQ(pool->stats().allocations, allocations) << "there is no tensor in between";
  EXPECT_EQ(code_of(binding.output("y")), Code::not_found);

  EXPECT_THAT(binding.bind_input({"x", 12, pair}, arena).error().message, HasSubstr("given 4"));
  EXPECT_THAT(binding.bind_input({"x", 2, pair}, arena).error().message, HasSubstr("aligned"));
  arena.release();
  EXPECT_EQ(code_of(binding.run()), Code::closed);
}

TEST_F(Runtime, AnOutputThatIsAnInputOrAConstantStillReachesItsBuffer) {
  Ort::Session session = load("passthrough.onnx", nullptr);
  auto binding = must(ort::Binding::create(session));
  const Buffer input = floats({1, 2});
  Buffer same = floats({0, 0});
  Buffer constant = floats({0, 0});
  must(binding.bind_input("x", input));
  must(binding.bind_output("x", same));
  must(binding.bind_output("c", constant));
  must(binding.run());
  EXPECT_THAT(values_of(must(same.read())), ElementsAre(1, 2));
  EXPECT_THAT(values_of(must(constant.read())), ElementsAre(7, 8));
}

TEST_F(Runtime, OneBufferMayBeAnInputAndAnOutputButNotTwoOutputs) {
  Ort::Session session = load("reverse.onnx", nullptr);
  auto binding = must(ort::Binding::create(session));
  Buffer both = floats({1, 2, 3, 4});
  Client other = daemon.connect();
  const Buffer mapped_again = must(other.open(must(both.share())));
  must(binding.bind_output("y", both));
  must(binding.bind_input("x", both));
  must(binding.run());
  EXPECT_THAT(values_of(must(both.read())), ElementsAre(4, 3, 2, 1));
  must(binding.bind_input("x", mapped_again));
  must(binding.run());
  EXPECT_THAT(values_of(must(both.read())), ElementsAre(1, 2, 3, 4));

  must(binding.bind_output("z", both));
  EXPECT_THAT(binding.run().error().message, HasSubstr("another output's memory"));
}

TEST_F(Runtime, WhatDoesNotFitIsRefusedAndNeverRepacked) {
  Ort::Session session = load("classifier.onnx", nullptr);
  auto binding = must(ort::Binding::create(session));
  const auto bind = [&](const Layout& layout, const Needs& needs = {}) -> std::string {
    const Buffer buffer = must(client.allocate(layout, {.needs = needs}));
    const auto bound = binding.bind_input("image", buffer);
    binding.clear();
    return bound ? "bound" : bound.error().message;
  };
  EXPECT_EQ(bind(Image{"RGB", 224, 224}), "bound");
  EXPECT_EQ(bind(Blob{224 * 224 * 3}), "bound");
  EXPECT_THAT(bind(Image{"RGB", 224, 224}, {.stride_alignment = 64}), HasSubstr("packed_rows"));
  EXPECT_THAT(bind(Image{"NV12", 224, 224}), HasSubstr("one linear plane"));
  EXPECT_THAT(bind(Image{"RGB", 200, 224}), HasSubstr("uint8[1,224,224,3]"));
  EXPECT_THAT(bind(Tensor{{224, 224, 3}, DType::int8}), HasSubstr("types differ"));
  EXPECT_THAT(bind(Tensor{{224, 224, 3}, DType::uint8, {1, 224, 224 * 224}}),
              HasSubstr("row-major"));
  EXPECT_THAT(bind(Blob{100}), HasSubstr("150528 bytes"));

  Buffer scores = floats(std::vector<float>(10));
  Client other = daemon.connect();
  Buffer read_only = must(other.open(must(scores.share())));
  EXPECT_EQ(code_of(binding.bind_output("scores", read_only)), Code::read_only);
  EXPECT_THAT(binding.bind_input("picture", scores).error().message, HasSubstr("image, gain"));
}

TEST_F(Runtime, AnOutputOfTheWrongLengthIsAnErrorAndTheNextRunWorks) {
  Ort::Session session = load("square.onnx", nullptr);
  EXPECT_THAT(ort::input_layout(session, "x").error().message, HasSubstr("float32[?]"));
  auto binding = must(ort::Binding::create(session));
  const Buffer input = floats({1, 2, 3});
  Buffer too_short = floats({0, 0});
  Buffer right = floats({0, 0, 0});
  must(binding.bind_input("x", input));
  must(binding.bind_output("y", too_short));
  EXPECT_FALSE(binding.run());
  must(binding.bind_output("y", right));
  must(binding.run());
  EXPECT_THAT(values_of(must(right.read())), ElementsAre(1, 4, 9));
}

}  // namespace
}  // namespace tensorheap::testing
