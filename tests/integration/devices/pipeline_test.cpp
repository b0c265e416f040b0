// Records, groups, retained frames and services, on the stand-ins for device memory. An eventfd
// polls as a sync_file does, so it serves as one.
#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <deque>

#include "integration/devices/helpers.hpp"
#include "support/android/stand_in.hpp"
#include "support/dma_buf/stand_in.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class OnDevices : public ::testing::TestWithParam<MemoryKind> {
 protected:
  static void SetUpTestSuite() {
    dma_buf_stand_in::preload_in_daemons();
    offer_stand_ins_to_daemons();
  }
  void TearDown() override {
    EXPECT_EQ(dma_buf_stand_in::open_syncs(), 0);
    EXPECT_EQ(hardware_buffer_locks(), 0);
  }

  static Buffer device_buffer(Client& owner, const Layout& layout) {
    if (GetParam() == MemoryKind::hardware_buffer) {
      return must(owner.allocate(layout, {.heap = "ahwb"}));
    }
    const UniqueFd fd(dma_buf_stand_in::create(4096));
    return must(owner.import_fd(fd.get(), layout));
  }

  /// A driver's pool of dma-bufs, or the daemon's of AHardwareBuffers.
  Publisher camera_of(const Layout& layout, PublishOptions options = {}) {
    if (GetParam() == MemoryKind::hardware_buffer) {
      options.heap = "ahwb";
    } else {
      for (int count = 0; count < 16; ++count) {
        options.pool.push_back(&pool.emplace_back(device_buffer(source, layout)));
      }
    }
    return must(source.publish("camera", layout, options));
  }

  /// That `frame` is device memory, and can be read only once `fence` has signalled.
  void expect_behind_the_fence(const Frame& frame, int value) const {
    EXPECT_EQ(frame.traits().kind, GetParam());
    EXPECT_EQ(code_of(frame.read(a_moment)), Code::timeout);
    eventfd_write(fence.get(), 1);
    EXPECT_EQ(last_byte(frame), value);
  }

  Daemon daemon;
  Client source = daemon.connect();
  Client stage = daemon.connect();
  Client worker = daemon.connect();
  std::deque<Buffer> pool;
  const UniqueFd fence{eventfd(0, EFD_CLOEXEC)};
};

INSTANTIATE_TEST_SUITE_P(, OnDevices,
                         ::testing::Values(MemoryKind::dma_buf, MemoryKind::hardware_buffer),
                         [](const auto& test) {
                           return test.param == MemoryKind::dma_buf ? "DmaBuf" : "HardwareBuffer";
                         });

TEST_P(OnDevices, ARecordVariesFromFrameToFrame) {
  Publisher camera = camera_of(record({{"a", Tensor{{UpTo{50}}}}, {"b", Tensor{{UpTo{50}}}}}));
  Subscriber subscriber = must(stage.subscribe("camera"));
  for (std::size_t count = 1; count <= 40; ++count) {
    const std::vector bytes(count, static_cast<std::byte>(count));
    must(camera.send(std::array{Array{.field = "a"}, Array{bytes, {}, "b"}}, {}, patience));
    const Frame frame = must(subscriber.receive(patience));
    EXPECT_EQ(frame.traits().kind, GetParam());
    const ReadView view = must(frame.read());
    EXPECT_EQ(must(view.field("a")).size(), 0);
    EXPECT_TRUE(std::ranges::equal(must(view.field("b")).bytes(), bytes));
  }
}

TEST_P(OnDevices, ARetainedFrameComesWithItsFence) {
  Publisher camera = camera_of(Blob{100}, {.retain = 1});
  send_filled(camera, 1);
  send_filled(camera, 2, {.fence = fence.get()});
  Subscriber late = must(stage.subscribe("camera"));
  expect_behind_the_fence(must(late.receive(patience)), 2);
}

TEST_P(OnDevices, ARetainedFrameOfAReplacedPoolReachesEveryLateSubscriber) {
  const Layout layout = record({{"mask", Image{.format = "GRAY8", .width = 100, .height = 2}}});
  Publisher camera = must(source.publish(
      "camera", layout,
      {.heap = GetParam() == MemoryKind::hardware_buffer ? "ahwb" : "host", .retain = 1}));
  send_filled(camera, 7);
  const Subscriber demanding =
      must(stage.subscribe("camera", {.needs = {.stride_alignment = 256}}));
  for (int count = 0; count < 3; ++count) {
    Subscriber late = must(stage.subscribe("camera"));
    EXPECT_EQ(must(must(late.receive(patience)).read()).bytes()[0], std::byte{7});
  }
}

TEST_P(OnDevices, ARedeliveredFrameComesWithItsFence) {
  const SubscribeOptions member{.policy = Policy::lossless, .depth = 2, .group = "detector"};
  Publisher camera = camera_of(Blob{100});
  OtherProcess doomed([&] {
    Client own = daemon.connect();
    Subscriber subscriber = must(own.subscribe("camera", member));
    const Frame frame = must(subscriber.receive(patience));
    Subscriber go = must(own.subscribe("go"));
    must(go.receive(patience));
    _exit(0);
  });
  must(camera.wait_for_subscribers(1, patience));
  send_filled(camera, 3, {.fence = fence.get()});
  Subscriber survivor = must(stage.subscribe("camera", member));
  Publisher go = must(source.publish("go", Blob{1}));
  must(go.wait_for_subscribers(1, patience));
  send_filled(go, 0);
  EXPECT_TRUE(doomed.passed());

  Frame frame;
  ASSERT_TRUE(eventually([&] {
    must(camera.try_acquire());
    return static_cast<bool>(frame = must(survivor.try_receive()));
  }));
  EXPECT_TRUE(frame.redelivered());
  expect_behind_the_fence(frame, 3);
}

TEST_P(OnDevices, ARequestCarriesItsFramesFenceAndAReplyItsOwn) {
  Publisher camera = camera_of(Blob{100});
  Subscriber pictures = must(stage.subscribe("camera"));
  Service service = must(worker.serve("detect", Blob{8}));
  Caller caller = must(stage.caller("detect", {.heap = "ahwb"}));
  send_filled(camera, 4, {.fence = fence.get()});
  PendingCall pending = must(caller.submit(must(pictures.receive(patience)), {}, patience));
  ServiceRequest request = must(service.receive(patience));
  expect_behind_the_fence(request, 4);

  const UniqueFd written(eventfd(0, EFD_CLOEXEC));
  const std::vector boxes(8, std::byte{5});
  must(request.reply(Array{boxes}, {.fence = written.get()}, patience));
  const Frame reply = must(pending.result(patience));
  EXPECT_EQ(reply.heap(), "ahwb");
  EXPECT_EQ(code_of(reply.read(a_moment)), Code::timeout);
  eventfd_write(written.get(), 1);
  EXPECT_EQ(last_byte(reply), 5);
}

TEST_P(OnDevices, ABufferIsLentBehindTheFenceThatTheCallGives) {
  Service service = must(worker.serve("detect", Blob{8}));
  Caller caller = must(stage.caller("detect"));
  Buffer buffer = device_buffer(stage, Blob{100});
  fill_with(buffer, 6);
  const PendingCall pending = must(caller.submit(buffer, {.fence = fence.get()}, patience));
  expect_behind_the_fence(must(service.receive(patience)), 6);
}

TEST_P(OnDevices, ALentFrameIsNotReusedBeforeTheWorkersFence) {
  Publisher camera = camera_of(Blob{100});
  Subscriber pictures = must(stage.subscribe("camera"));
  Service service = must(worker.serve("detect", Blob{8}));
  Caller caller = must(stage.caller("detect"));
  send_filled(camera, 7);
  PendingCall pending = must(caller.submit(must(pictures.receive(patience)), {}, patience));
  ServiceRequest request = must(service.receive(patience));
  const std::string lent = request.id();
  OutgoingFrame reply = must(request.acquire_reply(patience));
  request.release(must(duplicate(fence.get())));
  must(reply.send());
  must(pending.result(patience));

  const auto next_is_the_lent_one = [&] {
    must(caller.poll());
    send_filled(camera, 8);
    return must(pictures.receive(patience)).id() == lent;
  };
  for (int round = 0; round < 50; ++round) EXPECT_FALSE(next_is_the_lent_one());
  eventfd_write(fence.get(), 1);
  EXPECT_TRUE(eventually(next_is_the_lent_one));
}

TEST_P(OnDevices, HostMemoryIsRefusedWithTheNeedThatItMisses) {
  const bool dma_buf = GetParam() == MemoryKind::dma_buf;
  Service service = must(worker.serve(
      "detect", Blob{8}, {.heap = dma_buf ? "" : "ahwb", .needs = {.dma_buf = dma_buf}}));
  Caller caller = must(stage.caller("detect"));
  const auto refused = caller.call(must(stage.allocate(100)), {}, patience);
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused),
              AllOf(HasSubstr("detect"), ::testing::ContainsRegex(dma_buf ? "dma.buf" : "ahwb")));

  const PendingCall pending = must(caller.submit(device_buffer(stage, Blob{100}), {}, patience));
  EXPECT_EQ(must(service.receive(patience)).traits().kind, GetParam());
}

}  // namespace
}  // namespace tensorheap::testing
