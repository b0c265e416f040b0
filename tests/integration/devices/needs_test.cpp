// Devices and needs through a real daemon, as far as host memory can show them.
#include <gmock/gmock.h>

#include <algorithm>

#include "integration/devices/helpers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Devices : public ::testing::Test {
 protected:
  static std::vector<Plane> planes(const MemoryHandle& buffer) {
    return std::get<Image>(buffer.layout()).planes;
  }

  Daemon daemon_{R"(
    devices.camera = { stride_alignment = 64, height_alignment = 16 }
    devices.npu = { stride_alignment = 96, address_alignment = "4K" }
    devices.scaler = { width_alignment = 16 }
    devices.model = { packed_rows = true })"};
  Client client_ = daemon_.connect();
};

TEST_F(Devices, NeedsAreMergedIntoStridesOffsetsAndSize) {
  const Buffer buffer =
      must(client_.allocate(Image{"NV12", 1001, 501}, {.devices = {"camera", "npu"}}));
  EXPECT_THAT(planes(buffer), ElementsAre(Plane{0, 1152}, Plane{1152 * 512, 1152}));
  EXPECT_EQ(buffer.size(), 1152 * (512 + 256));
}

TEST_F(Devices, AnUnknownDeviceIsRefusedWithTheKnownOnes) {
  const auto refused = client_.allocate(1, {.devices = {"gpu"}});
  EXPECT_EQ(code_of(refused), Code::unknown_device);
  EXPECT_THAT(message_of(refused), AllOf(HasSubstr("gpu"), HasSubstr("scaler")));
}

TEST_F(Devices, AlignedAndPackedRowsConflictAt300PixelsButNotAt320) {
  const AllocateOptions both{.devices = {"scaler", "model"}};
  const auto refused = client_.allocate(Image{"RGB", 300, 300}, both);
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused),
              AllOf(HasSubstr("scaler"), HasSubstr("model"), HasSubstr("16 pixels")));
  EXPECT_EQ(must(client_.allocate(Image{"RGB", 320, 320}, both)).size(), 320 * 320 * 3);
}

TEST_F(Devices, ASubscriberInTrueConflictIsRefusedAndTheStreamGoesOn) {
  Publisher publisher = must(client_.publish("s", Image{"RGB", 300, 300}, {.devices = {"scaler"}}));
  Subscriber content = must(client_.subscribe("s"));
  const auto refused = client_.subscribe("s", {.devices = {"model"}});
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused), AllOf(HasSubstr("scaler"), HasSubstr("model")));
  send_filled(publisher, 5);
  EXPECT_THAT(planes(must(content.receive(patience))), ElementsAre(Plane{0, 912}));
}

TEST_F(Devices, StartOrderNeverDecidesAStreamsLayout) {
  std::string order = "012";
  do {
    SCOPED_TRACE(order);
    const std::string name = "order-" + order;
    Publisher publisher;
    Subscriber camera;
    Subscriber npu;
    for (const char who : order) {
      if (who == '0') publisher = must(client_.publish(name, Image{"GRAY8", 100, 10}));
      if (who == '1') camera = must(client_.subscribe(name, {.devices = {"camera"}}));
      if (who == '2') npu = must(client_.subscribe(name, {.devices = {"npu"}}));
    }
    send_filled(publisher, 1);
    for (Subscriber* subscriber : {&camera, &npu}) {
      const Frame frame = must(subscriber->receive(patience));
      EXPECT_THAT(planes(frame), ElementsAre(Plane{0, 192}));
      EXPECT_GE(frame.capacity(), 192 * 16);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Devices, ALatecomerMovesTheStreamToANewPoolAndNoFrameIsLost) {
  Publisher publisher = must(client_.publish("s", Image{"GRAY8", 100, 10}));
  Subscriber early = must(client_.subscribe("s", {.policy = Policy::lossless}));
  send_filled(publisher, 1);
  OutgoingFrame half_done = must(publisher.acquire(patience));
  fill_with(half_done, 2);
  Subscriber late = must(client_.subscribe("s", {.devices = {"camera"}}));
  must(half_done.send());
  send_filled(publisher, 3);

  for (const int value : {1, 2, 3}) {
    const Frame frame = must(early.receive(patience));
    EXPECT_EQ(must(frame.read()).data()[0], static_cast<std::byte>(value));
    EXPECT_THAT(planes(frame), ElementsAre(Plane{0, value == 3 ? 128U : 100U}));
  }
  EXPECT_THAT(planes(must(late.receive(patience))), ElementsAre(Plane{0, 128}));
}

TEST_F(Devices, OffsetsAndAddressesAreAlignedInEveryProcess) {
  for (const std::uint32_t alignment : {64, 256, 4096, 65536}) {
    SCOPED_TRACE(alignment);
    const auto expect_aligned = [&](const auto& view) {
      for (std::size_t plane = 0; plane < 3; ++plane) {
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(view.plane(plane).data) % alignment, 0);
      }
    };
    const Image image{"I420", 33, 17};
    const Needs needs{.address_alignment = alignment};
    // Several, since one mapping can be aligned by luck.
    std::vector<Buffer> buffers(6);
    std::vector<std::string> tokens;
    for (Buffer& buffer : buffers) {
      buffer = must(client_.allocate(image, {.needs = needs}));
      expect_aligned(must(buffer.write()));
      tokens.push_back(must(buffer.share()));
    }
    const std::string name = concat("aligned-", alignment);
    Publisher publisher = must(client_.publish(name, image));
    OtherProcess reader([&] {
      Client other = daemon_.connect();
      std::vector<Buffer> opened;
      for (const auto& token : tokens)
        expect_aligned(must(opened.emplace_back(must(other.open(token))).read()));
      Subscriber subscriber = must(other.subscribe(name, {.needs = needs}));
      expect_aligned(must(must(subscriber.receive(patience)).read()));
    });
    must(publisher.wait_for_subscribers(1, patience));
    OutgoingFrame frame = must(publisher.acquire(patience));
    expect_aligned(must(frame.write()));
    must(frame.send());
    EXPECT_TRUE(reader.passed());
  }
}

TEST(HeapRunsDry, APoolThatDoesNotFitLeavesNothingAllocatedAndARetryWorks) {
  const Daemon daemon("heaps.host.limit = '8M'");
  Client hog = daemon.connect({.name = "hog", .cache_bytes = 0});
  Client client = daemon.connect({.cache_bytes = 0});
  Buffer held = must(hog.allocate(5 << 20, {.heap = "host"}));
  const PublishOptions six{.hold = 6, .heap = "host"};
  const auto refused = client.publish("s", Blob{1 << 20}, six);
  EXPECT_EQ(code_of(refused), Code::exhausted);
  EXPECT_THAT(message_of(refused),
              AllOf(HasSubstr("host"), HasSubstr("1.0 MiB"), HasSubstr("hog")));
  EXPECT_EQ(code_of(client.allocate(3 << 20, {.heap = "host"})), Code::ok);
  must(hog.release_all());
  EXPECT_EQ(message_of(client.publish("s", Blob{1 << 20}, six)), "no error");
}

TEST_F(Devices, AServiceNamesItsDevicesNeedAndSubscribingWithItHelps) {
  Publisher camera = must(client_.publish("s", Image{"GRAY8", 10, 10}));
  Service service = must(client_.serve("detect", Blob{8}, {.devices = {"camera"}}));
  Caller caller = must(client_.caller("detect"));
  Subscriber plain = must(client_.subscribe("s"));
  send_filled(camera, 1);
  const auto refused = caller.call(must(plain.receive(patience)), {}, patience);
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused), AllOf(HasSubstr("64"), HasSubstr("ubscribe")));

  Subscriber suited = must(client_.subscribe("s", {.devices = {"camera"}}));
  send_filled(camera, 2);
  const PendingCall pending = must(caller.submit(must(suited.receive(patience)), {}, patience));
  EXPECT_EQ(must(must(service.receive(patience)).read()).plane(0).stride, 64);
}

}  // namespace
}  // namespace tensorheap::testing
