// Pools that the publisher gives, such as a driver's.
#include "os/unix_socket.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

class GivenPools : public Scene {
 protected:
  void SetUp() override {
    start();
    source = &connect();
    pool = allocate_pool(*source, 4);
  }

  /// The subscriber's link, once both sides have it and the subscriber has claimed it.
  const daemon::Link& used_link(Id subscriber) {
    const daemon::Link& link = *link_of(subscriber);
    known(link.record.publisher());
    known(subscriber);
    link.shared().claim = abi::claimed_by_subscriber;
    return link;
  }
  static void name_slot(const daemon::Link& link, std::uint32_t slot, Id buffer) {
    loans_of(link).slots = 4;
    loans_of(link).buffer_ids[slot] = buffer;
  }
  /// The subscriber holds `buffer` until the count is set to 0.
  static std::atomic<std::uint16_t>& lend(const daemon::Link& link, Id buffer) {
    name_slot(link, 0, buffer);
    loans_of(link).loans[0] = 1;
    return loans_of(link).loans[0];
  }
  static void queue(const daemon::Link& link, Id buffer) {
    name_slot(link, 1, buffer);
    auto& entry = *reinterpret_cast<abi::Entry*>(link.mapping.data() + sizeof(abi::Link));
    entry.packed = 1;
    entry.ticket = link.shared().sent = 1;
  }
  Id restart_publisher(Id publisher) {
    notify(*source, Notice::close, publisher);
    return publish(*source, "camera", {.pool = pool});
  }
  bool nothing_withheld() {
    return rig->run_until([&] { return ledger().watchlists.withholding.empty(); });
  }

  RigClient* source = nullptr;
  std::vector<Id> pool;
};

TEST_F(GivenPools, FourBuffersServeADefaultSubscriberWithDumpBesideIt) {
  publish(*source, "camera", {.pool = pool});
  const Id detector = subscribe(connect(), "camera");
  const Id dump = subscribe(connect(bob), "camera", {.depth = 1, .hold = 1});
  EXPECT_TRUE(terms(detector)->unreserved_queue() && terms(dump)->unreserved_queue());
  EXPECT_EQ(terms(detector)->max_lent(), 0);
  EXPECT_EQ(terms(dump)->max_lent(), 1) << "another user gets no more than it reserves";
  EXPECT_THAT(try_subscribe(connect(), "camera", {.depth = 1, .hold = 1}),
              is_refused(Code::exhausted, "leaves it none"));
}

TEST_F(GivenPools, OtherQueuesReserveTheirDepth) {
  publish(*source, "camera", {.pool = pool});
  EXPECT_FALSE(try_subscribe(connect(), "camera", {.depth = 2, .revision = 0}));
  EXPECT_FALSE(try_subscribe(connect(), "camera", {.depth = 2, .policy = v1::LOSSLESS}));
  const Id recorder = subscribe(connect(), "camera", {.depth = 1, .policy = v1::LOSSLESS});
  EXPECT_FALSE(terms(recorder)->unreserved_queue());

  used_link(recorder).shared().sent = 4;
  link_of(recorder)->shared().skipped = -1;
  const auto list =
      rig->call({}, "ListStreams", "").and_then(daemon::parse_request<v1::StreamList>);
  const v1::SubscriberEntry& entry = list->streams(0).subscribers(0);
  EXPECT_EQ(std::tuple(entry.lag(), entry.depth(), entry.dropped()), std::tuple(4, 4, 0));
}

TEST_F(GivenPools, AHeldBufferIsWithheldFromTheNextPublisherUntilItIsReleased) {
  const Id first = publish(*source, "camera", {.pool = pool});
  const Id reader = subscribe(connect(), "camera");
  const Id link = used_link(reader).id();
  lend(ledger().link(link), pool[2]);
  const Id second = restart_publisher(first);
  ASSERT_TRUE(rig->restart());
  EXPECT_THAT(known(second).buffers, ElementsAre(pool[0], pool[1], pool[3]));
  EXPECT_THAT(known(second).latest.pool(), ElementsAreArray(pool));
  EXPECT_EQ(page(*source).held_back, 0);

  loans_of(ledger().link(link)).loans[0] = 0;
  ASSERT_TRUE(nothing_withheld());
  EXPECT_EQ(known(second).buffers.back(), pool[2]);
  EXPECT_FALSE(ledger().links().contains(link));
}

TEST_F(GivenPools, TheSameFdUnderANewIdIsWithheldToo) {
  publish(*source, "camera", {.pool = pool});
  auto& loan = lend(used_link(subscribe(connect(), "camera")), pool[0]);
  const auto fds = ledger().buffer(pool[0]).memory.export_fds(true).value();
  kill(*source);

  RigClient& restarted = connect();
  v1::Note note;
  note.set_import_request(restarted.last_request + 1);
  ASSERT_TRUE(send_packet(restarted.socket.get(), note.SerializeAsString(), fds).value());
  v1::ImportRequest request;
  request.mutable_layout()->mutable_blob()->set_size(page_size());
  const Id same =
      std::stoull(rig->call<v1::BufferReply>(restarted, "Import", request)->buffer().id());
  pool = allocate_pool(restarted, 3);
  pool.push_back(same);
  const Id camera = publish(restarted, "camera", {.pool = pool});
  EXPECT_THAT(known(camera).buffers, ElementsAreArray(pool.data(), 3));
  loan = 0;
  ASSERT_TRUE(nothing_withheld());
  EXPECT_THAT(known(camera).buffers, ElementsAreArray(pool));
}

TEST_F(GivenPools, AnEndedQueueIsDroppedIfItIsLatestAndAwaitedIfItIsLossless) {
  const Id first = publish(*source, "camera", {.pool = pool});
  const Id latest = subscribe(connect(), "camera", {.hold = 1});
  const Id lossless =
      subscribe(connect(), "camera", {.depth = 1, .hold = 1, .policy = v1::LOSSLESS});
  queue(used_link(latest), pool[0]);
  const daemon::Link& awaited = used_link(lossless);
  queue(awaited, pool[1]);
  const Id second = restart_publisher(first);
  EXPECT_THAT(known(second).buffers, ElementsAre(pool[0], pool[2], pool[3]));
  const Mapping dropped = Mapping::of_control(known(latest).link_fds[0].get(), 4096).value();
  EXPECT_EQ(dropped.as<abi::Link>()->head, 1);
  awaited.shared().head = 1;
  ASSERT_TRUE(nothing_withheld());
  EXPECT_EQ(known(second).buffers.back(), pool[1]);
}

TEST_F(GivenPools, WhatADeadStageForwardedIsSentAgainOnceItsViewerHasReleasedIt) {
  std::ranges::copy(allocate_pool(*source, 1), std::back_inserter(pool));
  const Id camera = publish(*source, "camera", {.pool = pool});
  RigClient& stage = connect();
  const Id input = subscribe(stage, "camera", {.hold = 1});
  const Id output = publish(stage, "boxes", {.forward_only = true});
  const Id viewer = subscribe(connect(), "boxes", {.depth = 1, .hold = 1});
  forward_by_note(stage, input, output);
  auto& loan = lend(used_link(viewer), pool[1]);
  kill(stage);
  known(camera).buffers.clear();
  notify(*source, Notice::lost_buffer, pool[0]);
  notify(*source, Notice::lost_buffer, pool[1]);
  EXPECT_THAT(known(camera).buffers, ElementsAre(pool[0]));
  loan = 0;
  ASSERT_TRUE(nothing_withheld());
  EXPECT_THAT(known(camera).buffers, ElementsAre(pool[0], pool[1]));
}

TEST_F(GivenPools, ALinkIsNotBelievedAboutBuffersThatCouldNotHaveReachedIt) {
  RigClient& stranger = connect(bob);
  publish(stranger, "own", {.pool = allocate_pool(stranger, 4)});
  lend(used_link(subscribe(stranger, "own")), pool[0]);
  EXPECT_THAT(known(publish(*source, "camera", {.pool = pool})).buffers, ElementsAreArray(pool));
}

TEST_F(GivenPools, ALostBufferThatThereAreNoDescriptorsForPausesTheNewestSubscriber) {
  const Id camera = publish(*source, "camera", {.pool = pool});
  const Id oldest = subscribe(connect(), "camera");
  const Id newest = subscribe(connect(), "camera", {.hold = 1});
  known(camera).buffers.clear();
  state_budget(*source, 1);
  notify(*source, Notice::lost_buffer, pool[3]);
  EXPECT_TRUE(served(oldest) && terms(newest)->paused());
  EXPECT_TRUE(known(camera).buffers.empty());
  state_budget(*source, 100);
  ASSERT_TRUE(rig->run_until([&] { return !link_of(newest)->record.paused(); }));
  EXPECT_THAT(known(camera).buffers, ElementsAre(pool[3]));
}

}  // namespace
}  // namespace tensorheap::testing
