// Cache syncs and fences.
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/ioctl.h>

#include <future>

#include "system/vm/drivers.hpp"

namespace tensorheap::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

using Coherence = InVm;
using FenceErrors = OnFullKernel;

constexpr std::uint64_t start_reading = DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ;
constexpr std::uint64_t end_reading = DMA_BUF_SYNC_END | DMA_BUF_SYNC_READ;
// A write scope can also read.
constexpr std::uint64_t start_writing = DMA_BUF_SYNC_START | DMA_BUF_SYNC_RW;
constexpr std::uint64_t end_writing = DMA_BUF_SYNC_END | DMA_BUF_SYNC_RW;

/// Acquires and sends frames for a while, and says whether one of them was in buffer `id`.
bool gets_reused(Publisher& publisher, const std::string& id, std::size_t pool_size) {
  std::vector<OutgoingFrame> frames;
  while (frames.size() < pool_size) {
    auto frame = publisher.acquire(a_moment);
    if (!frame) return false;
    if (frame->id() == id) return true;
    frames.push_back(std::move(*frame));
  }
  return false;
}

TEST_F(Coherence, ScopesSyncInPairsAndOnlyWhereTheHeapNeedsIt) {
  const Daemon& daemon = common_daemon();
  Client client = daemon.connect();
  for (const std::string heap : {"host", "dma:system", "udmabuf", "drm:card0"}) {
    SCOPED_TRACE(heap);
    Buffer buffer = must(client.allocate(5000, {.heap = heap}));
    fill_with(buffer, 4);
    EXPECT_EQ(last_byte(buffer), 4);
    if (heap == "host") {
      EXPECT_THAT(take_syncs(), IsEmpty());
    } else {
      EXPECT_THAT(take_syncs(),
                  ElementsAre(start_writing, end_writing, start_reading, end_reading));
    }
  }

  Publisher publisher = must(client.publish("s", Blob{100}, {.heap = "dma:system"}));
  OutgoingFrame frame = must(publisher.acquire(patience));
  EXPECT_ANY_THROW({
    const WriteView view = must(frame.write());
    throw std::runtime_error("left early");
  });
  EXPECT_THAT(take_syncs(), ElementsAre(start_writing, end_writing));
  {
    const WriteView still_open = must(frame.write());
    must(frame.send());
    EXPECT_THAT(take_syncs(), ElementsAre(start_writing, end_writing));
  }
  EXPECT_THAT(take_syncs(), IsEmpty());
}

TEST_F(Coherence, AStageThatForwardsNeitherMapsNorSyncsAndTheFenceTravelsOn) {
  const Daemon& daemon = common_daemon();
  OtherProcess stage([&] {
    Client client = daemon.connect();
    Publisher output = must(client.publish("out", Blob{100}, {.forward_only = true}));
    must(output.wait_for_subscribers(1, patience));
    Subscriber input = must(client.subscribe("in"));
    Frame frame = must(input.receive(patience));
    const ino_t inode = inode_of(frame);
    must(output.forward(frame, {}, patience));
    EXPECT_FALSE(is_mapped_here(inode));
    EXPECT_EQ(code_of(input.receive(patience)), Code::end_of_stream);
    EXPECT_THAT(take_syncs(), IsEmpty());
  });
  Client source = daemon.connect();
  Client sink = daemon.connect();
  Publisher publisher = must(source.publish("in", Blob{100}, {.heap = "dma:system"}));
  Subscriber subscriber = must(sink.subscribe("out"));
  must(publisher.wait_for_subscribers(1, patience));
  const Fence fence;
  send_filled(publisher, 8, {.fence = fence.fd()});
  const Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(code_of(frame.read(a_moment)), Code::timeout);
  fence.signal();
  EXPECT_EQ(last_byte(frame), 8);
  EXPECT_TRUE(is_mapped_here(inode_of(frame)));
  publisher.finish();
  EXPECT_TRUE(stage.passed());
}

TEST_F(Coherence, AReaderBehindAFenceWaitsAndTimesOutCleanly) {
  const Daemon& daemon = common_daemon();
  Client writer = daemon.connect();
  Client reader = daemon.connect();
  Publisher publisher = must(writer.publish("s", Blob{100}, {.heap = "dma:system"}));
  Subscriber subscriber = must(reader.subscribe("s"));
  OutgoingFrame outgoing = must(publisher.acquire(patience));
  const std::span<std::byte> as_the_device_sees_it = must(outgoing.map());
  const Fence fence;
  must(outgoing.send({.fence = fence.fd()}));

  const Frame frame = must(subscriber.receive(patience));
  const auto too_early = frame.read(a_moment);
  EXPECT_EQ(code_of(too_early), Code::timeout);
  EXPECT_THAT(message_of(too_early), ::testing::HasSubstr("fence"));
  EXPECT_THAT(take_syncs(), IsEmpty());

  auto reading = std::async(std::launch::async, [&] { return last_byte(frame); });
  EXPECT_EQ(reading.wait_for(a_moment), std::future_status::timeout);
  as_the_device_sees_it[99] = std::byte{42};
  fence.signal();
  EXPECT_EQ(reading.get(), 42);
}

TEST_F(Coherence, ABufferIsNotReusedBeforeTheFencesOfItsReadersAndItsWriter) {
  const Daemon& daemon = common_daemon();
  Client writer = daemon.connect();
  Client reader = daemon.connect();
  // A fixed pool, so that the publisher can take every buffer that is free.
  std::vector<Buffer> pool(3);
  PublishOptions options;
  for (Buffer& buffer : pool) {
    buffer = must(writer.allocate(100, {.heap = "dma:system"}));
    options.pool.push_back(&buffer);
  }
  Publisher publisher = must(writer.publish("s", Blob{100}, options));
  Subscriber subscriber = must(reader.subscribe("s", {.depth = 1, .hold = 1}));
  for (const bool by_reader : {true, false}) {
    SCOPED_TRACE(by_reader ? "the reader's fence" : "the writer's fence");
    const Fence fence;
    send_filled(publisher, 1, {.fence = by_reader ? -1 : fence.fd()});
    Frame frame = must(subscriber.receive(patience));
    const std::string id = frame.id();
    by_reader ? frame.release(must(duplicate(fence.fd()))) : frame.release();
    EXPECT_FALSE(gets_reused(publisher, id, pool.size()));
    fence.signal();
    EXPECT_TRUE(gets_reused(publisher, id, pool.size()));
  }
}

TEST_F(FenceErrors, AFrameWhoseDeviceFailedIsNotRead) {
  // From the kernel's sw_sync.c, which has no header.
  struct CreateFence {
    std::uint32_t value;
    std::array<char, 32> name;
    std::int32_t fence;
  } create{.value = 1};
  UniqueFd timeline(open("/sys/kernel/debug/sync/sw_sync", O_RDWR | O_CLOEXEC));
  must_ioctl(timeline.get(), _IOWR('W', 0, CreateFence), &create);
  const UniqueFd fence(create.fence);

  const Daemon& daemon = common_daemon();
  Client client = daemon.connect();
  Publisher publisher = must(client.publish("s", Blob{100}));
  Subscriber subscriber = must(client.subscribe("s"));
  send_filled(publisher, 1, {.fence = fence.get()});
  const Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(code_of(frame.read(a_moment)), Code::timeout);
  // This signals its fences with an error.
  timeline.reset();
  EXPECT_THAT(message_of(frame.read(patience)), ::testing::HasSubstr("fence"));
}

using ImplicitFences = InVm;

/// As a GPU's driver does for work that reads or writes the buffer.
void attach(const Fence& fence, const MemoryHandle& buffer, std::uint32_t access) {
  const dma_buf_import_sync_file work{access, fence.fd()};
  must_ioctl(must(buffer.fd()), DMA_BUF_IOCTL_IMPORT_SYNC_FILE, &work);
}

TEST_F(ImplicitFences, ABufferThatADeviceStillReadsIsNotAcquired) {
  Client client = common_daemon().connect();
  Publisher publisher = must(client.publish("s", Blob{100}, {.heap = "dma:system"}));
  Subscriber subscriber = must(client.subscribe("s"));
  send_filled(publisher, 1);
  Frame frame = must(subscriber.receive(patience));
  const std::string busy = frame.id();
  const Fence fence;
  attach(fence, frame, DMA_BUF_SYNC_READ);
  frame.release();
  const auto comes_round = [&] {
    OutgoingFrame next = must(publisher.acquire(patience));
    const bool same = next.id() == busy;
    must(next.send());
    return same;
  };
  for (int round = 0; round < 20; ++round) EXPECT_FALSE(comes_round());
  fence.signal();
  EXPECT_TRUE(eventually(comes_round));
}

TEST_F(ImplicitFences, AReadWaitsForADeviceThatStillWritesAndKeepsToItsTimeout) {
  Client client = common_daemon().connect();
  Publisher publisher = must(client.publish("s", Blob{100}, {.heap = "dma:system"}));
  Subscriber subscriber = must(client.subscribe("s"));
  OutgoingFrame outgoing = must(publisher.acquire(patience));
  const Fence fence;
  attach(fence, outgoing, DMA_BUF_SYNC_WRITE);
  must(outgoing.send());
  const Frame frame = must(subscriber.receive(patience));
  EXPECT_EQ(code_of(frame.read(a_moment)), Code::timeout);
  fence.signal();
  EXPECT_EQ(message_of(frame.read(patience)), "no error");
}

}  // namespace
}  // namespace tensorheap::testing
