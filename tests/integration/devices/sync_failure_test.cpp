// If the cache sync that ends CPU access fails, a device may read stale bytes. So nothing is sent.
#include <gmock/gmock.h>

#include "support/daemon.hpp"
#include "support/dma_buf/stand_in.hpp"

namespace tensorheap::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

class SyncEnd : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { dma_buf_stand_in::preload_in_daemons(); }

  std::vector<const Buffer*> import_pool() {
    std::vector<const Buffer*> pool;
    for (Buffer& buffer : buffers) {
      const UniqueFd fd(dma_buf_stand_in::create(4096));
      buffer = must(client.import_fds(std::array{fd.get()}, Blob{4096}));
      pool.push_back(&buffer);
    }
    return pool;
  }

  void expect_failure_then_delivery() {
    const auto refused = frame.send();
    ASSERT_FALSE(refused);
    EXPECT_THAT(refused.error().message,
                HasSubstr("cannot end CPU access to buffer " + frame.id()));
    EXPECT_THAT(refused.error().message, HasSubstr("Input/output error"));
    EXPECT_EQ(code_of(subscriber.receive(0s)), Code::timeout);
    expect_delivery();
  }

  void expect_delivery() {
    must(frame.send());
    EXPECT_EQ(dma_buf_stand_in::open_syncs(), 0);
    const Frame received = must(subscriber.receive(60s));
    EXPECT_EQ(received.traits().kind, MemoryKind::dma_buf);
    EXPECT_EQ(must(received.read()).data()[0], std::byte{7});
    EXPECT_EQ(subscriber.dropped(), 0);
  }

  Daemon daemon;
  Client client = daemon.connect();
  Client other = daemon.connect();
  std::array<Buffer, 4> buffers;
  Publisher publisher = must(client.publish("camera", Blob{4096}, {.pool = import_pool()}));
  Subscriber subscriber = must(other.subscribe("camera", {.depth = 1, .hold = 1}));
  OutgoingFrame frame = must(publisher.acquire(60s));
};

TEST_F(SyncEnd, FailureInSendKeepsTheFrameBack) {
  const WriteView view = must(frame.write());
  view.data()[0] = std::byte{7};
  dma_buf_stand_in::fail_sync_ends(1, EIO);
  expect_failure_then_delivery();
}

TEST_F(SyncEnd, FailureWhenAViewEndedIsReportedBySend) {
  dma_buf_stand_in::fail_sync_ends(1, EIO);
  must(frame.write()).data()[0] = std::byte{7};
  expect_failure_then_delivery();
}

TEST_F(SyncEnd, FrameIsKeptBackForAsLongAsTheSyncFails) {
  dma_buf_stand_in::fail_sync_ends(100, EIO);
  must(frame.write()).data()[0] = std::byte{7};
  for (int attempt = 0; attempt < 3; ++attempt) EXPECT_FALSE(frame.send());
  EXPECT_EQ(code_of(subscriber.receive(0s)), Code::timeout);
  dma_buf_stand_in::fail_sync_ends(0, 0);
  expect_delivery();
}

TEST_F(SyncEnd, InterruptedSyncIsRepeated) {
  for (const int error : {EINTR, EAGAIN}) {
    dma_buf_stand_in::fail_sync_ends(3, error);
    must(frame.write()).data()[0] = std::byte{7};
  }
  expect_delivery();
}

}  // namespace
}  // namespace tensorheap::testing
