// Who waits, who is paused, and how each comes to be served.
#include "os/deadline.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

class Refusals : public Scene {
 protected:
  /// A stage from "camera" to "boxes", of two buffers, and a viewer of six.
  void add_stage_and_viewer(std::uint32_t revision = 1) {
    stage = &connect();
    input = subscribe(*stage, "camera", {.depth = 1, .hold = 1, .revision = revision});
    output = publish(*stage, "boxes", {.revision = revision, .forward_only = true});
    viewer = subscribe(connect(), "boxes");
  }

  RigClient* stage = nullptr;
  Id input = 0;
  Id output = 0;
  Id viewer = 0;
};

TEST_F(Refusals, OneThatALaterPublisherCannotServeIsToldOnceAndLinkedOnceItCanBe) {
  config.heaps["host"].limit = 10 * page_size();
  start();
  RigClient& hog = connect();
  const Id small = allocate(hog);
  const Id large = allocate(hog, 5);
  const Id waiting = subscribe(connect(), "camera");
  const Id modest = subscribe(connect(), "camera", {.depth = 1, .hold = 1});
  publish(connect(), "camera");
  EXPECT_TRUE(served(modest));
  notify(hog, Notice::release, small);
  ASSERT_TRUE(rig->restart());
  EXPECT_EQ(known(waiting).refusals.size(), 1);
  notify(hog, Notice::release, large);
  EXPECT_TRUE(served(waiting));
  EXPECT_EQ(known(waiting).links.size(), 1);
}

TEST_F(Refusals, AChargeThatPassesToAnotherMakesRoomForOneThatWaits) {
  reconfigure([](daemon::Config& now) { now.per_client.buffers = 6; });
  RigClient& sink = connect();
  const Id shared = allocate(sink);
  v1::OpenRequest open;
  open.set_id(concat(shared));
  ASSERT_TRUE(rig->call<v1::Empty>(connect(), "Open", open));
  const Id waiting = subscribe(sink, "camera");
  publish(connect(), "camera");
  rig->settle();
  EXPECT_FALSE(served(waiting));
  notify(sink, Notice::release, shared);
  EXPECT_TRUE(served(waiting));
}

TEST_F(Refusals, AChangeOfTheAccessRulesLetsInOneThatWaits) {
  const auto open_to_all = [&](bool open) {
    reconfigure([&](daemon::Config& now) { now.names[0].subscribe.everyone = open; });
  };
  open_to_all(false);
  const Id stranger = subscribe(connect(bob), "camera");
  publish(connect(), "camera");
  EXPECT_FALSE(served(stranger));
  open_to_all(true);
  EXPECT_TRUE(served(stranger));
}

TEST_F(Refusals, AViewerIsPausedInPlaceOfItsStageWhenTheSourceRestarts) {
  add_stage_and_viewer();
  ASSERT_TRUE(forward(*stage, input, output));
  const Id late = subscribe(connect(), "camera", {.depth = 1, .hold = 4});
  limit_heap(2 + 2 + 6);
  const Id camera = publish(connect(), "camera");
  EXPECT_TRUE(served(input) && served(late));
  EXPECT_TRUE(terms(viewer)->paused());
  EXPECT_EQ(terms(input)->forwarded(), 0);
  EXPECT_EQ(known(viewer).refusals.size(), 1);
  EXPECT_EQ(page(*stage).publishers[0].subscribers, 0);

  limit_heap(14);
  EXPECT_TRUE(served(viewer));
  EXPECT_EQ(terms(input)->forwarded(), 6);
  EXPECT_EQ(pool_size(camera), 14);
  EXPECT_EQ(known(viewer).links.size(), 1) << "its link lasted through the pause";
}

TEST_F(Refusals, AStageOfRevision0is_refusedBecauseItCannotPauseItsViewer) {
  add_stage_and_viewer(0);
  ASSERT_TRUE(forward(*stage, input, output));
  limit_heap(9);
  publish(connect(), "camera");
  EXPECT_FALSE(served(input));
  EXPECT_TRUE(served(viewer));
}

TEST_F(Refusals, AFirstForwardPausesAViewerButASecondIsRefusedForOne) {
  add_stage_and_viewer();
  publish(connect(), "camera");
  publish(connect(), "lidar");
  const Id second = subscribe(*stage, "lidar", {.depth = 1, .hold = 1});
  limit_heap(8);
  EXPECT_TRUE(forward(*stage, input, output));
  EXPECT_TRUE(terms(viewer)->paused());
  limit_heap(14);
  EXPECT_THAT(forward(*stage, second, output), is_refused(Code::exhausted, "lidar"));
  EXPECT_TRUE(served(viewer));

  forward_by_note(*stage, second, output);
  EXPECT_TRUE(terms(viewer)->paused());
  limit_heap(20);
  EXPECT_TRUE(served(viewer));
  EXPECT_EQ(terms(second)->forwarded(), 6);
}

TEST_F(Refusals, ALostLinkIsEndedAndAnotherIsMade) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  const Id waiting = subscribe(connect(), "camera");
  const Id lost = known(camera).links[0].id();
  const Mapping shared = Mapping::of_control(known(waiting).link_fds[0].get(), 4096).value();
  state_budget(source, 6);
  notify(source, Notice::lost_link, lost);
  EXPECT_EQ(shared.as<abi::Link>()->publisher_status, abi::gone);
  EXPECT_EQ(known(camera).latest.subscribers_size(), 0);
  EXPECT_EQ(known(waiting).refusals.size(), 1);
  state_budget(source, 100);
  ASSERT_TRUE(rig->run_until([&] { return link_of(waiting) != nullptr; }));
  EXPECT_GT(known(camera).links.back().id(), lost);
}

TEST_F(Refusals, ALostBufferIsReplacedByANewOne) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  const Id lost = known(camera).buffers[0];
  notify(connect(), Notice::lost_buffer, lost);
  EXPECT_TRUE(ledger().buffers().contains(lost)) << "only its publisher can lose it";
  notify(source, Notice::lost_buffer, lost);
  EXPECT_FALSE(ledger().buffers().contains(lost));
  EXPECT_THAT(known(camera).latest.pool(),
              ::testing::ElementsAre(known(camera).buffers[1], known(camera).buffers.at(2)));
  EXPECT_EQ(known(camera).latest.generation(), 1);
}

TEST_F(Refusals, APoolThatCannotBeRefilledPausesItsNewestSubscribers) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  const Id oldest = subscribe(connect(), "camera");
  const Id middle = subscribe(connect(), "camera");
  const Id newest = subscribe(connect(), "camera");
  state_budget(source, 1);
  notify(source, Notice::lost_buffer, known(camera).buffers[0]);
  EXPECT_TRUE(served(oldest) && served(middle) && terms(newest)->paused());
  EXPECT_EQ(pool_size(camera), 10);
  state_budget(source, 100);
  ASSERT_TRUE(rig->run_until([&] { return !link_of(newest)->record.paused(); }));
  EXPECT_EQ(pool_size(camera), 12);
}

TEST_F(Refusals, APublisherThatLosesAllItIsSentDoesNotSpin) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  const std::int64_t start = monotonic_ns();
  for (int round = 0; round < 6; ++round) {
    notify(source, Notice::lost_buffer, known(camera).buffers.back());
  }
  EXPECT_EQ(known(camera).buffers.size(), 2 + 6);
  EXPECT_GE(monotonic_ns() - start, 500'000'000) << "four at once, then four a second";
}

TEST_F(Refusals, OneThatIsLeavingIsNotLinkedToTheNextPublisher) {
  RigClient& source = connect();
  RigClient& sink = connect();
  const Id first = publish(source, "camera");
  const Id leaver = subscribe(sink, "camera", {.policy = v1::LOSSLESS});
  const Id old_leaver = subscribe(sink, "camera", {.revision = 0, .policy = v1::LOSSLESS});
  notify(sink, Notice::leaving, leaver);
  EXPECT_EQ(link_of(leaver)->shared().subscriber_left, 1);
  EXPECT_EQ(pool_size(first), 14) << "it still holds frames";
  link_of(old_leaver)->shared().subscriber_left = 1;
  notify(source, Notice::close, first);
  ASSERT_TRUE(rig->restart());
  const Id second = publish(source, "camera");
  EXPECT_EQ(pool_size(second), 2);
  EXPECT_TRUE(known(second).links.empty());
}

}  // namespace
}  // namespace tensorheap::testing
