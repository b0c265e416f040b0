// Forwarding, given pools and fences. An eventfd polls as a sync_file does, so it serves as one
// here; the device tests use real ones.
#include <sys/eventfd.h>

#include "fixture.hpp"

namespace tensorheap::testing {

class Forwarding : public WithDaemon {
 protected:
  void relay(const SendOptions& options = {}) {
    Frame frame = must(input.receive(0s));
    must(output.forward(frame, options, patience));
    EXPECT_FALSE(frame);
  }

  Client middle = daemon.connect({.name = "middle"});
  Publisher source = must(client.publish("camera", Blob{100}));
  Subscriber input = must(middle.subscribe("camera", {.depth = 1, .hold = 1}));
  Publisher output = must(middle.publish("boxes", Blob{100}, {.forward_only = true}));
};

TEST_F(Forwarding, KeepsThePagesAndTheTimeWithNewMetadata) {
  Subscriber sink = must(other.subscribe("boxes"));
  OutgoingFrame out = must(source.acquire());
  const ino_t inode = inode_of(out);
  must(out.send({.used = 9, .timestamp = 77}));
  const std::array metadata = {std::byte{5}};
  relay({.metadata = metadata});
  const Frame frame = must(sink.receive(0s));
  EXPECT_EQ(std::tuple(inode_of(frame), frame.used(), frame.timestamp()), std::tuple(inode, 9, 77));
  EXPECT_THAT(frame.metadata(), ElementsAre(std::byte{5}));
}

TEST_F(Forwarding, SlowSinkCostsTheStageNoFrame) {
  Subscriber sink = must(other.subscribe("boxes", {.depth = 3}));
  send_value(source, 0);
  relay();
  const Frame held = must(sink.receive(0s));
  for (int value = 1; value < 100; ++value) {
    send_value(source, value);
    relay();
  }
  EXPECT_EQ(input.dropped(), 0);
  EXPECT_EQ(first_byte(held), 0);
  EXPECT_THAT(drain(sink), ElementsAre(97, 98, 99));
}

TEST_F(Forwarding, SinksFrameOutlivesTheStage) {
  Subscriber sink = must(other.subscribe("boxes"));
  send_value(source, 1);
  relay();
  const Frame held = must(sink.receive(0s));
  middle.close();
  Subscriber witness = must(other.subscribe("camera", {.depth = 16}));
  for (int value = 2; value < 100; ++value) send_value(source, value);
  EXPECT_EQ(first_byte(held), 1);
  EXPECT_EQ(drain(witness).back(), 99);
}

TEST_F(Forwarding, SinksNeedsReachTheSourcesPool) {
  send_value(source, 1);
  relay();
  Subscriber sink = must(other.subscribe("boxes", {.needs = {.size_alignment = 1 << 16}}));
  send_value(source, 2);
  relay();
  EXPECT_EQ(must(sink.receive(0s)).capacity(), 1 << 16);
}

TEST_F(Forwarding, RefusedFrameIsStillHeld) {
  Publisher foreign = must(other.publish("foreign", Blob{100}));
  Publisher unlike = must(middle.publish("unlike", Blob{5}));
  send_value(source, 1);
  Frame frame = must(input.receive(0s));
  EXPECT_EQ(code_of(foreign.forward(frame)), Code::invalid_argument);
  EXPECT_EQ(code_of(unlike.forward(frame)), Code::layout_mismatch);
  EXPECT_EQ(first_byte(frame), 1);
}

class GivenPool : public WithDaemon {
 protected:
  GivenPool() {
    PublishOptions options;
    for (Buffer& buffer : buffers) options.pool.push_back(&(buffer = must(client.allocate(100))));
    publisher = must(client.publish("camera", Blob{100}, options));
  }
  std::vector<OutgoingFrame> acquire_all() {
    std::vector<OutgoingFrame> frames;
    while (OutgoingFrame frame = must(publisher.try_acquire())) frames.push_back(std::move(frame));
    return frames;
  }

  std::array<Buffer, 3> buffers;
  Publisher publisher;
};

TEST_F(GivenPool, HandsOutEachBufferUnderItsIndex) {
  EXPECT_EQ(code_of(other.subscribe("camera", {.depth = 1, .hold = 3})), Code::exhausted);
  const std::vector<OutgoingFrame> frames = acquire_all();
  ASSERT_EQ(frames.size(), 3);
  for (const OutgoingFrame& frame : frames) {
    EXPECT_EQ(inode_of(frame), inode_of(buffers.at(frame.index())));
  }
}

TEST_F(GivenPool, BufferIsNotFreeBeforeItsReturnFence) {
  Subscriber subscriber = must(other.subscribe("camera", {.depth = 1, .hold = 1}));
  send_value(publisher, 1);
  const UniqueFd fence(eventfd(0, EFD_CLOEXEC));
  must(subscriber.receive(0s)).release(UniqueFd(dup(fence.get())));
  const std::vector<OutgoingFrame> frames = acquire_all();
  EXPECT_EQ(frames.size(), 2);
  EXPECT_THAT(publisher.acquire(5ms).error().message, HasSubstr("1 behind a fence"));
  subscriber.close();
  EXPECT_EQ(code_of(publisher.acquire(5ms)), Code::timeout);
  eventfd_write(fence.get(), 1);
  EXPECT_EQ(code_of(publisher.acquire(patience)), Code::ok);
}

TEST_F(GivenPool, BufferIsNotFreeBeforeTheFenceThatItWasSentWith) {
  const UniqueFd fence(eventfd(0, EFD_CLOEXEC));
  send_value(publisher, 1, {.fence = fence.get()});
  const std::vector<OutgoingFrame> frames = acquire_all();
  EXPECT_EQ(frames.size(), 2);
  eventfd_write(fence.get(), 1);
  EXPECT_EQ(code_of(publisher.acquire(patience)), Code::ok);
}

TEST_F(Forwarding, FenceTravelsWithItsOwnFrame) {
  Subscriber sink = must(other.subscribe("boxes", {.depth = 1}));
  const UniqueFd signalled(eventfd(1, EFD_CLOEXEC));
  const UniqueFd pending(eventfd(0, EFD_CLOEXEC));
  for (const int fence : {signalled.get(), -1, pending.get()}) {
    send_value(source, 1, {.fence = fence});
    relay();
  }
  const Frame frame = must(sink.receive(0s));
  EXPECT_EQ(code_of(frame.read(5ms)), Code::timeout);
  eventfd_write(pending.get(), 1);
  EXPECT_EQ(first_byte(frame), 1);
}

}  // namespace tensorheap::testing
