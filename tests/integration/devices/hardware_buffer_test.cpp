// AHardwareBuffers through a real daemon, on the stand-in for libnativewindow.so.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <future>

#include "integration/devices/helpers.hpp"
#include "support/android/stand_in.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class HardwareBuffers : public ::testing::Test {
 protected:
  HardwareBuffers() { offer_stand_ins_to_daemons(); }
  void TearDown() override { EXPECT_EQ(live_hardware_buffers(), 0); }
};

TEST_F(HardwareBuffers, OneIsSharedWithAnotherProcessEvenAfterTheDaemonCrashedTwice) {
  const Daemon daemon;
  Client client = daemon.connect();
  Buffer buffer = must(client.allocate(Tensor{{3, 1000}}, {.heap = "ahwb"}));
  EXPECT_NE(buffer.hardware_buffer(), nullptr);
  EXPECT_EQ(code_of(buffer.fd()), Code::unsupported);
  EXPECT_EQ(last_byte(buffer), 0);
  const std::string token = must(buffer.share({.writable = true}));
  for (int value = 1; value <= 3; ++value) {
    if (value > 1) daemon.crash();
    EXPECT_TRUE(OtherProcess([&] {
                  Client other = daemon.connect();
                  Buffer opened = must(other.open(token));
                  EXPECT_EQ(last_byte(opened), value - 1);
                  fill_with(opened, value);
                }).passed());
    EXPECT_EQ(last_byte(buffer), value);
  }
}

TEST_F(HardwareBuffers, LocksPairHoweverAScopeEnds) {
  const Daemon daemon;
  Client client = daemon.connect();
  Publisher publisher = must(client.publish("s", Blob{100}, {.heap = "ahwb"}));
  OutgoingFrame frame = must(publisher.acquire(patience));
  EXPECT_EQ(hardware_buffer_locks(), 0);
  EXPECT_ANY_THROW({
    const WriteView view = must(frame.write());
    EXPECT_EQ(hardware_buffer_locks(), 1);
    throw std::runtime_error("left early");
  });
  EXPECT_EQ(hardware_buffer_locks(), 0);
  {
    const WriteView still_open = must(frame.write());
    must(frame.send());
    EXPECT_EQ(hardware_buffer_locks(), 0);
  }
  const ReadView outlives_its_buffer = must(must(client.allocate(100, {.heap = "ahwb"})).read());
  client.close();
  EXPECT_EQ(outlives_its_buffer.data()[99], std::byte{0});
}

TEST_F(HardwareBuffers, AGpuSubscriberMovesAStreamToTheAllocatorsOwnImages) {
  const Daemon daemon("devices.gpu.ahwb_usage = 0x100");
  Client client = daemon.connect();
  Client gpu = daemon.connect();
  Publisher publisher = must(client.publish("s", Image{"NV12", 100, 10}));
  EXPECT_EQ(must(publisher.acquire(patience)).heap(), "host");
  Subscriber subscriber = must(gpu.subscribe("s", {.devices = {"gpu"}}));
  const Subscriber second = must(gpu.subscribe("s"));
  send_filled(publisher, 6);
  const Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(frame.heap(), "ahwb");
  EXPECT_THAT(std::get<Image>(frame.layout()).planes, ElementsAre(Plane{0, 128}, Plane{4096, 128}));
  EXPECT_EQ(last_byte(frame), 6);
}

TEST_F(HardwareBuffers, PlanesThatAreMappedApartAreEachFoundAndScopesShareOneLock) {
  const Daemon daemon;
  Client client = daemon.connect();
  Client other = daemon.connect();
  constexpr std::uint64_t sampled_by_vendor = 1 << 8 | 1 << 28;
  Buffer buffer =
      must(client.allocate(Image{"NV12", 100, 10}, {.needs = {.ahwb_usage = sampled_by_vendor}}));
  const auto last_samples = [](const auto& view) {
    const auto last = [&](std::size_t plane) {
      return static_cast<int>(view.plane(plane).row(view.plane(plane).rows - 1).back());
    };
    return std::array{last(0), last(1)};
  };
  {
    const WriteView view = must(buffer.write());
    EXPECT_THAT(last_samples(view), ElementsAre(0, 0));
    view.plane(0).row(9).back() = std::byte{1};
    view.plane(1).row(4).back() = std::byte{2};
  }
  const Buffer opened = must(other.open(must(buffer.share())));
  const ReadView first = must(opened.read());
  EXPECT_THAT(last_samples(must(opened.read())), ElementsAre(1, 2));
  EXPECT_THAT(last_samples(first), ElementsAre(1, 2));
  EXPECT_EQ(hardware_buffer_locks(), 1);
}

TEST_F(HardwareBuffers, ALatecomerThatNeedsOtherUsageBitsGetsThem) {
  const Daemon daemon;
  Client client = daemon.connect();
  Publisher publisher = must(client.publish("s", Blob{100}, {.heap = "ahwb"}));
  constexpr std::uint64_t gpu_data = 1 << 24;
  Subscriber subscriber = must(client.subscribe("s", {.needs = {.ahwb_usage = gpu_data}}));
  send_filled(publisher, 1);
  const Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(ask_stand_in("libnativewindow.so", "stand_in_usage", frame.hardware_buffer()),
            gpu_data | 0x33);
}

TEST_F(HardwareBuffers, ASlowAllocationDelaysNoOtherClient) {
  const std::string gate = std::filesystem::temp_directory_path() / concat("gate-", getpid());
  ASSERT_EQ(mkfifo(gate.c_str(), 0600), 0);
  setenv("STAND_IN_GATE", gate.c_str(), 1);
  const Daemon daemon;
  unsetenv("STAND_IN_GATE");
  Client slow = daemon.connect();
  auto pending =
      std::async(std::launch::async, [&] { return slow.allocate(100, {.heap = "ahwb"}); });
  // This returns once the daemon is inside AHardwareBuffer_allocate, where it stays until the
  // close.
  UniqueFd holding_it_up(open(gate.c_str(), O_WRONLY | O_CLOEXEC));
  unlink(gate.c_str());

  Client other = daemon.connect();
  EXPECT_EQ(message_of(other.allocate(100)), "no error");
  EXPECT_EQ(message_of(other.allocate(100, {.heap = "ahwb"})), "no error");
  EXPECT_EQ(pending.wait_for(Timeout::zero()), std::future_status::timeout);
  holding_it_up.reset();
  EXPECT_EQ(message_of(pending.get()), "no error");
}

TEST_F(HardwareBuffers, AJoinThatOvertakesASlowOneLeavesThePoolWhole) {
  const std::string gate = std::filesystem::temp_directory_path() / concat("gate-", getpid());
  setenv("STAND_IN_GATE", gate.c_str(), 1);
  const Daemon daemon;
  unsetenv("STAND_IN_GATE");
  Client camera = daemon.connect();
  Client first = daemon.connect();
  Client second = daemon.connect();
  Publisher publisher = must(camera.publish("camera", Blob{100}, {.heap = "ahwb"}));
  ASSERT_EQ(mkfifo(gate.c_str(), 0600), 0);
  auto slow =
      std::async(std::launch::async, [&] { return first.subscribe("camera", {.depth = 32}); });
  UniqueFd holding_it_up(open(gate.c_str(), O_WRONLY | O_CLOEXEC));
  unlink(gate.c_str());
  const Subscriber shallow = must(second.subscribe("camera", {.depth = 1, .hold = 1}));
  must(must(publisher.acquire(patience)).send());
  holding_it_up.reset();

  Subscriber deep = must(slow.get());
  for (int frame = 1; frame <= 100; ++frame) must(must(publisher.acquire(patience)).send());
  EXPECT_EQ(must(deep.receive(patience)).sequence(), 100 - 31);
}

TEST(WithoutAndroid, TheAhwbHeapSaysWhatIsMissing) {
  unsetenv("LD_LIBRARY_PATH");
  const Daemon daemon;
  EXPECT_THAT(message_of(daemon.connect().allocate(1, {.heap = "ahwb"})),
              HasSubstr("libnativewindow.so"));
}

}  // namespace
}  // namespace tensorheap::testing
