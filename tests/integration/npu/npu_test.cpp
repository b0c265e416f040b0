// The NeuroPilot and NNAPI adapters, with a real daemon and the stand-ins of tests/support/android,
// which abort if a buffer goes before its registration.
#include <gmock/gmock.h>

#include <set>

#include "integration/devices/helpers.hpp"
#include "support/android/stand_in.hpp"
#include "tensorheap/neuron.hpp"
#include "tensorheap/nnapi.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::HasSubstr;

template <typename Runtime>
class Npu : public ::testing::Test {
 protected:
  static constexpr bool is_neuron = std::is_same_v<Runtime, Neuron>;

  Npu() { offer_stand_ins_to_daemons(); }
  void TearDown() override { EXPECT_EQ(ask("stand_in_memories"), 0); }

  static long ask(const char* question, auto... arguments) {
    return ask_stand_in(is_neuron ? "libneuron_adapter.so" : "libneuralnetworks.so", question,
                        arguments...);
  }

  long seen_by_device(const MemoryHandle& buffer, std::size_t offset) {
    return ask("stand_in_read", must(runtime_.memory(buffer)), offset);
  }

  Runtime runtime_ = must(Runtime::load());
};

using Runtimes = ::testing::Types<Neuron, Nnapi>;
TYPED_TEST_SUITE(Npu, Runtimes);

TYPED_TEST(Npu, APoolsBuffersAreRegisteredOnceAndTheDeviceSeesEachFrame) {
  const Daemon daemon;
  for (const char* heap : {"host", "ahwb"}) {
    SCOPED_TRACE(heap);
    Client client = daemon.connect();
    Client camera = daemon.connect();
    Subscriber subscriber = must(client.subscribe(heap));
    Publisher publisher = must(camera.publish(heap, Tensor{{100, 100}}, {.heap = heap}));
    const long before = this->ask("stand_in_registrations");
    std::set<std::string> buffers;
    Frame previous;
    for (int value = 0; value < 200; ++value) {
      send_filled(publisher, value);
      Frame frame = must(subscriber.receive(patience));
      ASSERT_EQ(this->seen_by_device(frame, 9999), value);
      buffers.insert(frame.id());
      previous = std::move(frame);
    }
    EXPECT_THAT(buffers.size(), ::testing::AllOf(::testing::Ge(2), ::testing::Le(8)));
    EXPECT_EQ(this->ask("stand_in_registrations") - before, buffers.size());
  }
}

TYPED_TEST(Npu, ARegistrationEndsWithItsBuffer) {
  const Daemon daemon;
  Client client = daemon.connect();
  for (const char* heap : {"host", "ahwb"}) {
    Buffer buffer = must(client.allocate(5000, {.heap = heap}));
    EXPECT_EQ(must(this->runtime_.memory(buffer)), must(must(TypeParam::load()).memory(buffer)));
    EXPECT_EQ(this->ask("stand_in_memories"), 1);
    buffer.release();
    EXPECT_EQ(this->ask("stand_in_memories"), 0);
    EXPECT_EQ(code_of(this->runtime_.memory(buffer)), Code::closed);
  }
}

TYPED_TEST(Npu, OnlyNnapiTakesAHardwareBufferInAnImageFormat) {
  const Daemon daemon;
  Client client = daemon.connect();
  const Buffer image =
      must(client.allocate(Image{"RGBA", 64, 64}, {.needs = {.ahwb_usage = 1 << 8}}));
  EXPECT_THAT(message_of(this->runtime_.memory(image)),
              HasSubstr(this->is_neuron ? "only a BLOB" : "no error"));
}

TYPED_TEST(Npu, ABufferWithAnFdForEachPlaneIsRefused) {
  const Daemon daemon;
  Client client = daemon.connect();
  const UniqueFd luma = must(create_memfd("luma", 4096));
  const UniqueFd chroma = must(create_memfd("chroma", 4096));
  const Buffer buffer = must(client.import_fds(std::array{luma.get(), chroma.get()},
                                               Image{"NV12", 64, 64, {{0, 64}, {0, 64}}}));
  EXPECT_THAT(message_of(this->runtime_.memory(buffer)), HasSubstr("an fd for each plane"));
}

TYPED_TEST(Npu, AMissingOrWrongLibraryIsAClearError) {
  EXPECT_EQ(code_of(TypeParam::load("libabsent.so")), Code::unsupported);
  EXPECT_THAT(message_of(TypeParam::load("libabsent.so")), HasSubstr("libabsent.so: cannot open"));
  EXPECT_THAT(message_of(TypeParam::load("libm.so.6")), HasSubstr("Memory_createFromFd"));
}

TEST(NeuroPilot, ItDoesNotGuessBetweenTwoCopiesThatAreLoaded) {
  EXPECT_TRUE(OtherProcess([] {
                ASSERT_NE(dlopen("libneuronusdk_adapter.9.mtk.so", RTLD_NOW), nullptr);
                ASSERT_NE(dlopen("libneuron_adapter.so", RTLD_NOW), nullptr);
                EXPECT_THAT(message_of(Neuron::load()),
                            HasSubstr("libneuronusdk_adapter.9.mtk.so"));
                EXPECT_EQ(message_of(Neuron::load("libneuronusdk_adapter.9.mtk.so")), "no error");
              }).passed());
}

}  // namespace
}  // namespace tensorheap::testing
