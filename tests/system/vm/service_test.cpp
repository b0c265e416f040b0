// A camera, a group's member and a service's worker, on real dma-bufs and sync_files.
#include <linux/dma-buf.h>

#include "system/vm/drivers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Services = InVm;

constexpr int call_count = 12;

/// Replies with the last byte of each request, as often as the request has rows.
void run_worker(const Daemon& daemon) {
  Client client = daemon.connect();
  Service service = must(client.serve("count", Tensor{{UpTo{64}}}, {.needs = {.dma_buf = true}}));
  Publisher waiting = must(client.publish("waiting", Blob{1}));
  for (int count = 0; count < call_count; ++count) {
    ServiceRequest request = must(service.receive(patience));
    EXPECT_EQ(exporter_of(request), "system");
    EXPECT_EQ(code_of(request.read(a_moment)), Code::timeout);
    send_filled(waiting, 0);
    const std::vector bytes(std::get<Image>(request.layout()).height,
                            static_cast<std::byte>(last_byte(request)));
    must(request.reply(Array{bytes}, {}, patience));
  }
  EXPECT_EQ(code_of(service.receive(a_moment)), Code::timeout);
}

TEST_F(Services, AFencedFrameOfVaryingSizeIsLentWithoutASync) {
  const Daemon& daemon = common_daemon();
  Client source = daemon.connect();
  Client stage = daemon.connect();
  Subscriber waiting = must(source.subscribe("waiting"));
  OtherProcess worker([&] { run_worker(daemon); });
  Publisher camera =
      must(source.publish("cam/0", Image{"GRAY8", 64, UpTo{64}}, {.heap = "dma:system"}));
  Subscriber pictures = must(
      stage.subscribe("cam/*", {.policy = Policy::lossless, .pattern = true, .group = "detector"}));
  Caller caller = must(stage.caller("count", {.heap = "dma:system"}));

  const auto refused = caller.call(must(stage.allocate(1, {.heap = "host"})), {}, patience);
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused), HasSubstr("dma"));

  for (int count = 1; count <= call_count; ++count) {
    const Fence fence;
    const std::vector pixels(64 * count, static_cast<std::byte>(count));
    must(camera.send(Array{pixels}, {.fence = fence.fd()}, patience));
    take_syncs();
    const Frame picture = must(pictures.receive(patience));
    PendingCall pending = must(caller.submit(picture, {}, patience));
    must(waiting.receive(patience));
    fence.signal();
    const Frame reply = must(pending.result(patience));
    EXPECT_THAT(take_syncs(), IsEmpty());
    EXPECT_EQ(std::tuple(exporter_of(reply), reply.origin(), reply.size(), last_byte(reply)),
              std::tuple("system", picture.origin(), count, count));
    EXPECT_THAT(take_syncs(), ElementsAre(DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ,
                                          DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ));
  }
  must(camera.finish(patience));
  EXPECT_TRUE(worker.passed());
}

}  // namespace
}  // namespace tensorheap::testing
