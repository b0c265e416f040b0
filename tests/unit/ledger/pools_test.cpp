// How large a pool is, and who pays for it.
#include <random>

#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using Pools = Scene;
using abi::Notice;
using ::testing::ElementsAreArray;

TEST_F(Pools, EightDefaultSubscribersOfOneUserNeed22Buffers) {
  const Id camera = publish(connect(), "camera");
  for (int count = 0; count < 8; ++count) subscribe(connect(), "camera");
  EXPECT_EQ(pool_size(camera), 22);
  EXPECT_EQ(known(camera).buffers.size(), 22);
}

TEST_F(Pools, AQueueHasItsOwnBuffersUnlessItCanBeCountedOnToOverlap) {
  const Id camera = publish(connect(), "camera");
  subscribe(connect(), "camera");
  const auto added_by = [&](RigClient& client, const Subscribing& how) {
    const std::size_t before = pool_size(camera);
    subscribe(client, "camera", how);
    EXPECT_EQ(charged(client), pool_size(camera) - before);
    return charged(client);
  };
  EXPECT_EQ(added_by(connect(0), {}), 2);
  EXPECT_EQ(added_by(connect(), {.policy = v1::LOSSLESS}), 2);
  EXPECT_EQ(added_by(connect(bob), {}), 6);
  EXPECT_EQ(added_by(connect(), {.revision = 0}), 6);
  EXPECT_EQ(added_by(connect(), {.depth = 7}), 5);
}

TEST_F(Pools, NoQueueIsSharedUnderAPublisherOrBehindAStageOfRevision0) {
  const Id old = publish(connect(), "old", {.revision = 0});
  const Id camera = publish(connect(), "camera");
  RigClient& stage = connect();
  const Id input = subscribe(stage, "camera", {.depth = 1, .hold = 1, .revision = 0});
  ASSERT_TRUE(
      forward(stage, input, publish(stage, "boxes", {.revision = 0, .forward_only = true})));
  for (const char* name : {"old", "old", "boxes", "boxes"}) subscribe(connect(), name);
  EXPECT_EQ(pool_size(old), 2 + 6 + 6);
  EXPECT_EQ(pool_size(camera), 2 + 2 + 6 + 6);
  EXPECT_EQ(known(old).links[0].revision(), 0);
}

TEST_F(Pools, EachStreamThatFramesReachAddsItsDeepestQueueOnce) {
  const Id camera = publish(connect(), "camera");
  RigClient& stage = connect();
  const Id input = subscribe(stage, "camera", {.depth = 1, .hold = 1});
  ASSERT_TRUE(forward(stage, input, publish(stage, "boxes", {.forward_only = true})));
  subscribe(connect(), "boxes", {.depth = 3});
  const Id deep = subscribe(connect(), "boxes", {.depth = 5});
  EXPECT_EQ(terms(input)->forwarded(), 5 + 2 + 2);
  EXPECT_EQ(pool_size(camera), 2 + (1 + 1) + (5 + 2 + 2));
  EXPECT_EQ(terms(deep)->forwarded(), 0);
}

TEST_F(Pools, ACircleOfForwardsCountsEveryoneOnce) {
  RigClient& there = connect();
  RigClient& back = connect();
  const Id ping = publish(there, "ping");
  const Id pong = publish(back, "pong", {.forward_only = true});
  ASSERT_TRUE(forward(back, subscribe(back, "ping"), pong));
  ASSERT_TRUE(forward(there, subscribe(there, "pong"), ping));
  EXPECT_EQ(pool_size(ping), 2 + 6 + 6);
}

TEST_F(Pools, SizeFollowsTheFormulaThroughJoinsLeavesAndRestarts) {
  RigClient& source = connect();
  RigClient& sink = connect();
  Id camera = publish(source, "camera");
  std::map<Id, Subscribing> present;
  std::mt19937 chance(1);
  const auto roll = [&](std::size_t sides) { return static_cast<std::uint32_t>(chance() % sides); };
  for (int step = 0; step < 300; ++step) {
    if (const std::uint32_t what = roll(20); what == 0) {
      notify(source, Notice::close, camera);
      camera = publish(source, "camera");
    } else if (what < 10 && !present.empty()) {
      const auto leaver = std::next(present.begin(), roll(present.size()));
      notify(sink, Notice::close, leaver->first);
      present.erase(leaver);
    } else if (present.size() < 10) {
      const Subscribing how{.depth = 1 + roll(8), .hold = 1 + roll(3), .revision = roll(4) != 0};
      const Id id = subscribe(sink, "camera", how);
      present[id] = how;
      known(id).link_fds.clear();
    }
    std::uint32_t deepest = 0;
    std::uint32_t own = 0;
    for (const auto& [id, how] : present) {
      own += how.revision == 0 ? how.depth + how.hold : how.hold;
      if (how.revision != 0) deepest = std::max(deepest, how.depth);
    }
    ASSERT_EQ(pool_size(camera), 2 + deepest + own) << "step " << step;
    ASSERT_EQ(charged(source), 2) << "step " << step;
    ASSERT_EQ(charged(sink), deepest + own) << "step " << step;
    known(camera).link_fds.clear();
  }
}

TEST_F(Pools, ALeaveTakesOutTheNewestBuffersAndPassesTheQueueToAnHeir) {
  const Id camera = publish(connect(), "camera");
  RigClient& first = connect();
  RigClient& heir = connect();
  subscribe(first, "camera");
  subscribe(heir, "camera");
  const std::vector<Id> before = known(camera).buffers;
  kill(first);
  EXPECT_THAT(known(camera).latest.pool(), ElementsAreArray(before.data(), 8));
  EXPECT_EQ(charged(heir), 6);
}

TEST_F(Pools, WhatNoHeirCanPayForStaysOnTheLeaversUser) {
  const Id camera = publish(connect(), "camera");
  RigClient& first = connect(0);
  RigClient& heir = connect();
  subscribe(first, "camera");
  const Id input = subscribe(heir, "camera");
  reconfigure([](daemon::Config& now) { now.per_client.buffers = 3; });
  kill(first);
  EXPECT_EQ(pool_size(camera), 8);
  EXPECT_EQ(charged(heir), 3);
  EXPECT_EQ(ledger().accounts().of_user(0).total.buffers, 3);
  // The next joiner does not pay for them either.
  RigClient& next = connect();
  subscribe(next, "camera");
  EXPECT_EQ(charged(next), 2);
  ASSERT_TRUE(rig->restart());
  EXPECT_TRUE(served(input));
  EXPECT_EQ(pool_size(camera), 10);
}

TEST_F(Pools, OneThatReturnsFencesPaysForAQueueOfItsOwn) {
  const Id camera = publish(connect(), "camera");
  RigClient& gpu = connect();
  RigClient& other = connect();
  const Id fenced = subscribe(gpu, "camera");
  subscribe(other, "camera");
  notify(gpu, Notice::returns_fences, fenced);
  EXPECT_EQ(pool_size(camera), 2 + 6 + 6);
  EXPECT_EQ(terms(fenced)->max_lent(), 0);
  EXPECT_EQ(charged(other), 2);
}

TEST_F(Pools, OneThatReturnsFencesIsHeldToItsHoldUntilThereIsRoom) {
  const Id camera = publish(connect(), "camera");
  RigClient& gpu = connect();
  subscribe(connect(), "camera");
  const Id fenced = subscribe(gpu, "camera");
  limit_heap(11);
  notify(gpu, Notice::returns_fences, fenced);
  EXPECT_EQ(terms(fenced)->max_lent(), 2);
  EXPECT_TRUE(served(fenced) && known(fenced).refusals.empty());
  limit_heap(14);
  EXPECT_EQ(terms(fenced)->max_lent(), 0);
  EXPECT_EQ(pool_size(camera), 14);
}

TEST_F(Pools, GenerationChangesOnlyWithThePoolsNeeds) {
  const Id camera = publish(connect(), "camera");
  subscribe(connect(), "camera");
  EXPECT_EQ(known(camera).latest.generation(), 1);
  const Id old_buffer = known(camera).latest.pool(0);
  subscribe(connect(), "camera", {.size_alignment = 1 << 17});
  EXPECT_EQ(known(camera).latest.generation(), 2);
  EXPECT_EQ(pool_size(camera), 10);
  EXPECT_FALSE(ledger().buffers().contains(old_buffer));
}

}  // namespace
}  // namespace tensorheap::testing
