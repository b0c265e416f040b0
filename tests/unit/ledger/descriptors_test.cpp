// Each process's budget of descriptors.
#include <sys/resource.h>

#include "streams/open_files.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

// Pids in these tests are beyond the kernel's largest, so that /proc knows nothing of them.
using Descriptors = Scene;

TEST_F(Descriptors, AJoinerIsRefusedWhenThePublisherIsOneShort) {
  RigClient& source = connect(alice, 5000001);
  publish(source, "camera");
  // The publisher, a pool of eight and a latest link.
  constexpr std::uint32_t cost = 2 + 2 * 8 + 3;
  state_budget(source, cost - 1);
  const std::uint32_t posted = page(source).posted;
  EXPECT_THAT(try_subscribe(connect(), "camera"),
              is_refused(Code::out_of_fds, "(pid 5000001), a publisher"));
  EXPECT_NE(page(source).posted, posted) << "it is asked to state its budget again";
  state_budget(source, cost);
  EXPECT_TRUE(try_subscribe(connect(), "camera"));
  // A lossless link costs one, and its hold two.
  state_budget(source, cost + 2);
  EXPECT_FALSE(try_subscribe(connect(), "camera", {.hold = 1, .policy = v1::LOSSLESS}));
  state_budget(source, cost + 3);
  EXPECT_TRUE(try_subscribe(connect(), "camera", {.hold = 1, .policy = v1::LOSSLESS}));
}

TEST_F(Descriptors, AJoinerIsRefusedWhenThePublisherHasUsedUpWhatItStated) {
  RigClient& source = connect(alice, getpid());
  RigClient& sink = connect();
  state_budget(source, 1000);
  publish(source, "camera");
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t open = files.rlim_cur - daemon::free_descriptors(getpid()).value();
  const rlimit tight{open + 100, files.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  const auto outcome = try_subscribe(sink, "camera", {.depth = 60});
  setrlimit(RLIMIT_NOFILE, &files);
  EXPECT_THAT(outcome, is_refused(Code::out_of_fds, "a publisher"));
  EXPECT_TRUE(try_subscribe(sink, "camera", {.depth = 60}));
}

TEST_F(Descriptors, AllClientsOfAProcessShareItsBudget) {
  RigClient& first = connect(alice, 5000001);
  RigClient& second = connect(alice, 5000001);
  RigClient& other = connect(alice, 5000002);
  for (const RigClient* client : {&first, &second, &other}) state_budget(*client, 2 * (4 + 6) - 1);
  subscribe(first, "camera");
  EXPECT_THAT(try_subscribe(second, "lidar"),
              is_refused(Code::out_of_fds, "(pid 5000001), a subscriber"));
  EXPECT_TRUE(try_subscribe(other, "lidar"));
}

TEST_F(Descriptors, ASubscribersCostDoesNotDependOnAnothersDepth) {
  publish(connect(), "camera");
  RigClient& small = connect();
  state_budget(small, 4 + 6);
  const Id input = subscribe(small, "camera");
  EXPECT_TRUE(try_subscribe(connect(), "camera", {.depth = 100}));
  EXPECT_TRUE(served(input));
}

TEST_F(Descriptors, APoolBeingReplacedCountsTwice) {
  RigClient& source = connect();
  publish(source, "camera");
  state_budget(source, 2 + 2 * (2 + 8) + 3 - 1);
  EXPECT_THAT(try_subscribe(connect(), "camera", {.size_alignment = 1 << 17}),
              is_refused(Code::out_of_fds, "publisher"));
  EXPECT_TRUE(try_subscribe(connect(), "camera"));
}

TEST_F(Descriptors, AViewerIsRefusedWhenTheStageCouldNotHoldItsFrames) {
  publish(connect(), "camera");
  RigClient& stage = connect(alice, 5000001);
  const Id input = subscribe(stage, "camera");
  ASSERT_TRUE(forward(stage, input, publish(stage, "boxes", {.forward_only = true})));
  constexpr std::uint32_t cost = (4 + 6 + 6) + (2 + 3);
  state_budget(stage, cost - 1);
  EXPECT_THAT(try_subscribe(connect(), "boxes"), is_refused(Code::out_of_fds, "pid 5000001"));
  state_budget(stage, cost);
  EXPECT_TRUE(try_subscribe(connect(), "boxes"));
}

TEST_F(Descriptors, MaxPoolHoldsOnlyWithoutABudget) {
  RigClient& source = connect();
  publish(source, "camera", {.max_pool = 7});
  publish(source, "old", {.revision = 0, .max_pool = 7});
  EXPECT_THAT(try_subscribe(connect(), "camera"),
              is_refused(Code::out_of_fds, "descriptors for 7"));
  state_budget(source, 100);
  EXPECT_TRUE(try_subscribe(connect(), "camera"));
  EXPECT_THAT(try_subscribe(connect(), "old"), is_refused(Code::out_of_fds, "descriptors for 7"));
}

TEST_F(Descriptors, ABudgetThatShrinksTakesNothingAway) {
  RigClient& source = connect();
  publish(source, "camera");
  const Id input = subscribe(connect(), "camera");
  state_budget(source, 1);
  ASSERT_TRUE(rig->restart());
  EXPECT_TRUE(served(input));
}

TEST_F(Descriptors, ALostBufferIsReplacedThoughTheBudgetHasShrunk) {
  RigClient& source = connect(alice, getpid());
  const Id camera = publish(source, "camera");
  const Id input = subscribe(connect(), "camera");
  state_budget(source, 2 + 2 * 8 + 3 - 1);
  notify(source, abi::Notice::lost_buffer, known(camera).buffers[0]);
  EXPECT_TRUE(served(input));
  EXPECT_EQ(known(camera).latest.pool_size(), 8);
  EXPECT_THAT(try_subscribe(connect(), "camera"), is_refused(Code::out_of_fds, "a publisher"));
}

TEST_F(Descriptors, OneWhoWaitsForThemIsLinkedWithNoWordFromAnyone) {
  const Id input = subscribe(connect(), "camera");
  RigClient& source = connect();
  state_budget(source, 10);
  publish(source, "camera");
  rig->settle();
  ASSERT_EQ(known(input).refusals.size(), 1);
  const std::uint32_t posted = page(source).posted;
  ASSERT_TRUE(rig->run_until([&] { return page(source).posted != posted; }));
  state_budget(source, 100);
  EXPECT_TRUE(rig->run_until([&] { return link_of(input) != nullptr; }));
  EXPECT_EQ(known(input).refusals.size(), 1);
}

TEST_F(Descriptors, UnreadSharesAreTheSumOverTheLinksOfAUsersPublishers) {
  RigClient& first = connect();
  RigClient& second = connect();
  RigClient& stranger = connect(bob);
  publish(first, "camera");
  publish(second, "lidar");
  publish(stranger, "radar");
  subscribe(stranger, "camera", {.depth = 4});
  const Id deep = subscribe(stranger, "lidar", {.depth = 10});
  EXPECT_EQ(page(first).unread_shares, 6 + 12);
  EXPECT_EQ(page(connect()).unread_shares, 6 + 12);
  EXPECT_EQ(page(stranger).unread_shares, 0);
  notify(stranger, abi::Notice::close, deep);
  EXPECT_EQ(page(first).unread_shares, 6);
}

TEST_F(Descriptors, AProcessWithAHigherLimitIsToldOfThatManyTimesMoreShares) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  // The limit of one is in /proc. The other's process is hidden, so its budget has to do.
  RigClient& visible = connect(alice, getpid());
  RigClient& hidden = connect();
  state_budget(hidden, 63);
  publish(visible, "camera");
  publish(hidden, "lidar");
  RigClient& sink = connect();
  subscribe(sink, "camera");
  EXPECT_EQ(page(visible).unread_shares, 6) << "one without links sends nothing";
  subscribe(sink, "lidar");
  EXPECT_EQ(page(hidden).unread_shares, 12);
  EXPECT_EQ(page(visible).unread_shares, 12 * files.rlim_cur / 64);
}

}  // namespace
}  // namespace tensorheap::testing
