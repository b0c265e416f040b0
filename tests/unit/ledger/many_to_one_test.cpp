// Shared streams, patterns and groups.
#include "os/deadline.hpp"
#include "proto/convert.hpp"
#include "streams/links.hpp"
#include "streams/routing.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class ManyToOne : public Scene {
 protected:
  /// The streams of the links that it has been sent.
  std::vector<std::string> streams_of(Id subscriber) {
    std::vector<std::string> names;
    for (const v1::Link& link : known(subscriber).links) names.push_back(link.stream());
    return names;
  }
  /// A publisher that sends one frame to an idle subscriber, and goes.
  void come_and_go(RigClient& source, const std::string& name, const Publishing& how = {}) {
    const Id publisher = publish(source, name, how);
    known(publisher).link_fds.clear();
    for (const Id link : ledger().endpoint(publisher).links) ledger().link(link).shared().sent = 1;
    notify(source, Notice::close, publisher);
  }
  std::size_t live_links(Id subscriber) { return ledger().endpoint(subscriber).sources.size(); }
};

using SharedStreams = ManyToOne;
using Patterns = ManyToOne;
using Groups = ManyToOne;

const Layout varying_boxes = Tensor{{UpTo{100}, 6}, DType::float32};

TEST_F(SharedStreams, ASubscriberIsLinkedToEachPublisherAndToldWhoItIs) {
  const Id first = publish(connect(), "results", {.shared = true, .layout = varying_boxes});
  const Id reader = subscribe(connect(), "results");
  const Id second = publish(connect(), "results", {.shared = true, .layout = varying_boxes});
  ASSERT_TRUE(rig->restart());
  const std::vector<v1::Link> links = known(reader).links;
  ASSERT_EQ(links.size(), 2);
  for (const v1::Link& link : links) {
    EXPECT_TRUE(link.shared() && link.stream() == "results" && link.group() == 0);
    EXPECT_EQ(from_proto(link.layout()), varying_boxes);
    EXPECT_TRUE(link.epoch() > 0 && link.epoch() <= INT64_MAX);
  }
  EXPECT_NE(links[0].epoch(), links[1].epoch());
  EXPECT_EQ(known(first).links.at(0).epoch(), links[0].epoch());
  EXPECT_EQ(ledger().endpoint(second).record.publisher().epoch(), links[1].epoch());
  EXPECT_EQ(std::pair(pool_size(first), pool_size(second)), std::pair(8UL, 8UL));
}

TEST_F(SharedStreams, EveryPublisherMustSaySoAndHaveTheLayout) {
  publish(connect(alice, 41), "shared", {.shared = true});
  publish(connect(alice, 42), "plain");
  EXPECT_THAT(try_publish(connect(), "shared"), is_refused(Code::already_published, "pid 41"));
  EXPECT_THAT(try_publish(connect(), "plain", {.shared = true}),
              is_refused(Code::already_published, "pid 42"));
  EXPECT_THAT(try_publish(connect(), "shared", {.shared = true, .layout = varying_boxes}),
              is_refused(Code::layout_mismatch, "pid 41"));
}

TEST_F(SharedStreams, TheOrderOfARecordsFieldsDoesNotCountButItsBoundsDo) {
  const Field boxes{"boxes", varying_boxes};
  const Field flags{"flags", Blob{8}};
  const Field fewer{"boxes", Tensor{{UpTo{99}, 6}, DType::float32}};
  publish(connect(), "results", {.shared = true, .layout = record({boxes, flags})});
  EXPECT_TRUE(
      try_publish(connect(), "results", {.shared = true, .layout = record({flags, boxes})}));
  EXPECT_THAT(try_publish(connect(), "results", {.shared = true, .layout = record({fewer, flags})}),
              is_refused(Code::layout_mismatch, "must agree"));
}

TEST_F(SharedStreams, ThePublishersHaveALimit) {
  RigClient& source = connect();
  for (std::size_t count = 0; count < daemon::max_shared_publishers; ++count) {
    publish(source, "results", {.hold = 1, .shared = true});
  }
  EXPECT_THAT(try_publish(source, "results", {.shared = true}),
              is_refused(Code::too_large, "at most 64 publishers"));
  EXPECT_EQ(known(subscribe(connect(), "results")).links.size(), 64);
}

TEST_F(SharedStreams, ALinkThatIsSentAfterItEndedStillSaysWhoseItWas) {
  RigClient& source = connect();
  const Id reader = subscribe(connect(), "results", {.policy = v1::LOSSLESS});
  for (int count = 0; count < 70; ++count) {
    come_and_go(source, "results", {.shared = true, .layout = varying_boxes});
  }
  ASSERT_GT(ledger().endpoint(reader).links.size(), 0) << "some are held back";
  ASSERT_TRUE(rig->restart());
  std::set<std::uint64_t> epochs;
  for (const v1::Link& link : known(reader).links) {
    EXPECT_TRUE(link.shared() && link.stream() == "results");
    EXPECT_EQ(from_proto(link.layout()), varying_boxes);
    epochs.insert(link.epoch());
  }
  EXPECT_EQ(epochs.size(), 70);
  const auto ended_ns = [&](std::size_t link) -> std::uint64_t {
    return Mapping::of_control(known(reader).link_fds.at(2 * link).get(), sizeof(abi::Link))
        ->as<abi::Link>()
        ->ended_ns;
  };
  EXPECT_TRUE(ended_ns(0) > 0 && ended_ns(0) < ended_ns(69));
}

TEST_F(SharedStreams, AnIdleSubscriberKeepsTheFramesOfSoManyDeadPublishers) {
  RigClient& source = connect();
  const Id reader = subscribe(connect(), "results");
  for (int count = 0; count < 70; ++count) come_and_go(source, "results", {.shared = true});
  publish(source, "results", {.shared = true});
  EXPECT_EQ(ledger().endpoint(reader).links.size(), daemon::max_unread_ended_links + 1);
  EXPECT_EQ(known(reader).skipped_frames, 70 - daemon::max_unread_ended_links);
}

TEST_F(SharedStreams, AndOfFewerIfTheirFramesAreLarge) {
  RigClient& source = connect();
  const Id reader = subscribe(connect(), "results");
  const Publishing large{.shared = true, .layout = Blob{20 << 20}};
  for (int count = 0; count < 5; ++count) come_and_go(source, "results", large);
  publish(source, "results", large);
  EXPECT_EQ(known(reader).skipped_frames, 3) << "two links of six buffers are within 256 MiB";
}

TEST_F(SharedStreams, APublisherThatCannotServeItsUsersSubscribersIsRefused) {
  config.heaps["host"].limit = 12 * page_size();
  start();
  const Id reader = subscribe(connect(), "results");
  publish(connect(), "results", {.shared = true});
  EXPECT_THAT(try_publish(connect(), "results", {.shared = true}),
              is_refused(Code::exhausted, "host"));
  EXPECT_EQ(live_links(reader), 1);
  EXPECT_TRUE(known(reader).refusals.empty());
}

TEST_F(SharedStreams, AnotherUsersSubscriberThatCannotBeServedIsToldOnceAndLinkedLater) {
  config.heaps["host"].limit = 12 * page_size();
  start();
  const Id reader = subscribe(connect(bob), "results");
  publish(connect(), "results", {.shared = true});
  publish(connect(), "results", {.shared = true});
  RigClient& brief = connect();
  publish(brief, "results", {.shared = true});
  EXPECT_EQ(known(reader).refusals.size(), 2);
  kill(brief);
  ASSERT_TRUE(rig->restart());
  EXPECT_TRUE(ledger().endpoint(reader).record.subscriber().has_refusal());
  limit_heap(100);
  EXPECT_EQ(live_links(reader), 2);
  EXPECT_EQ(known(reader).refusals.size(), 2);
  EXPECT_FALSE(ledger().endpoint(reader).record.subscriber().has_refusal());
}

TEST_F(SharedStreams, AnotherUsersPublisherKeepsNobodyOut) {
  reconfigure([](daemon::Config& now) { now.names.clear(); });
  publish(connect(bob), "results", {.shared = true});
  EXPECT_THAT(try_subscribe(connect(), "results"), is_refused(Code::permission_denied, "uid 1001"));
  publish(connect(), "results", {.shared = true});
  EXPECT_EQ(live_links(subscribe(connect(), "results")), 1);
}

TEST_F(SharedStreams, AViewerOfTwoStagesHasAShareForEach) {
  const Id camera = publish(connect(), "camera");
  RigClient& viewer = connect();
  subscribe(viewer, "boxes");
  for (int count = 0; count < 2; ++count) {
    RigClient& stage = connect();
    const Id input = subscribe(stage, "camera", {.group = "detector"});
    ASSERT_TRUE(
        forward(stage, input, publish(stage, "boxes", {.forward_only = true, .shared = true})));
  }
  EXPECT_EQ(pool_size(camera), 2 + 2 * 6 + 2 * 6);
  EXPECT_EQ(charged(viewer), 12);
}

TEST_F(Patterns, LinkToWhatMatchesNowOrLaterButNotToAService) {
  RigClient& source = connect();
  publish(source, "cam/1");
  publish(source, "mic/1");
  const Id reader = subscribe(connect(), "cam/*", {.pattern = true});
  const Id literal = subscribe(connect(), "cam/*");
  const Id odd = subscribe(connect(), "?[a-i]*/[13]", {.pattern = true});
  ASSERT_TRUE(rig->restart());
  publish(source, "cam/2", {.revision = 0});
  publish(source, "cam/3", {.channel = v1::REPLIES});
  publish(source, "cam");
  EXPECT_THAT(streams_of(reader), ElementsAre("cam/1", "cam/2"));
  EXPECT_THAT(streams_of(odd), ElementsAre("cam/1", "mic/1"));
  EXPECT_THAT(streams_of(literal), IsEmpty());
}

TEST_F(Patterns, PassOverWhatTheUserMayNotReadUntilItMay) {
  reconfigure([](daemon::Config& now) { now.names.clear(); });
  publish(connect(bob), "cam/early");
  const Id reader = subscribe(connect(), "cam/*", {.pattern = true});
  publish(connect(bob), "cam/late");
  EXPECT_TRUE(known(reader).links.empty() && known(reader).refusals.empty());
  EXPECT_FALSE(ledger().endpoint(reader).record.subscriber().has_refusal());
  reconfigure([&](daemon::Config& now) { now.names = config.names; });
  EXPECT_THAT(streams_of(reader), ElementsAre("cam/early", "cam/late"));
}

TEST_F(Patterns, LeaveOutAStreamThatCannotServeAndTakeItOnLater) {
  RigClient& source = connect();
  publish(source, "cam/driver", {.pool = allocate_pool(source, 4)});
  publish(source, "cam/plain");
  RigClient& greedy = connect();
  subscribe(greedy, "cam/driver");
  const Id reader = subscribe(connect(), "cam/*", {.pattern = true, .layout = Blob{page_size()}});
  EXPECT_THAT(streams_of(reader), ElementsAre("cam/plain"));
  publish(source, "cam/other", {.layout = varying_boxes});
  kill(greedy);
  EXPECT_THAT(streams_of(reader), ElementsAre("cam/plain", "cam/driver"));
  const std::vector<v1::Error>& told = known(reader).refusals;
  ASSERT_EQ(told.size(), 2);
  EXPECT_THAT(told[0].message(), HasSubstr("\"cam/driver\" is left out"));
  EXPECT_EQ(code_of(told[1]), Code::layout_mismatch);
}

TEST_F(Patterns, Have256LinksAtMostAndTheDefault64FitTheUsualLimitOnFiles) {
  rig->ledger().fd_limit = 16384;
  RigClient* source = nullptr;
  for (int count = 0; count < 257; ++count) {
    if (count % 64 == 0) source = &connect();
    known(publish(*source, concat(count < 64 ? "cam/" : "mic/", count), {.forward_only = true}));
  }
  RigClient& usual = connect();
  state_budget(usual, 1000 / 8 * 7);
  const Id cameras = subscribe(usual, "cam/*", {.pattern = true});
  EXPECT_TRUE(known(cameras).links.size() == 64 && known(cameras).refusals.empty());

  const Id all = subscribe(connect(), "*", {.pattern = true});
  EXPECT_EQ(live_links(all), daemon::max_pattern_links);
  EXPECT_THAT(known(all).refusals.at(0).message(), HasSubstr("at most 256 publishers"));
}

TEST_F(Patterns, TakeAsManyStreamsAsThereAreDescriptorsFor) {
  RigClient& source = connect();
  for (int count = 0; count < 8; ++count) publish(source, concat("cam/", count));
  RigClient& sink = connect();
  // Beside its links, a pattern has room for the buffers of one that has ended.
  state_budget(sink, 2 + 5 * 8 + 6);
  const Id reader = subscribe(sink, "cam/*", {.pattern = true});
  EXPECT_EQ(live_links(reader), 5);
  EXPECT_EQ(known(reader).refusals.size(), 1);
  state_budget(sink, 100);
  EXPECT_TRUE(rig->run_until([&] { return live_links(reader) == 8; }));
}

TEST_F(Patterns, AWideOneThatFitsInPartGetsEveryStreamThatFits) {
  for (int count = 0; count < 60; ++count) {
    const Layout layout = Blob{count % 10 == 3 ? 2000 * page_size() : page_size()};
    known(publish(connect(), concat("cam/", count), {.hold = 1, .layout = layout}));
  }
  reconfigure([](daemon::Config& now) { now.per_client.bytes = 1000 * page_size(); });
  RigClient& sink = connect();
  state_budget(sink, 2 + 30 * 4 + 2);
  const std::int64_t joined_ns = monotonic_ns();
  const Id reader = subscribe(sink, "cam/*", {.depth = 1, .hold = 1, .pattern = true});
  EXPECT_EQ(live_links(reader), 30);
  EXPECT_EQ(streams_of(reader).back(), "cam/32");
  EXPECT_EQ(known(reader).refusals.size(), 1);
  std::int64_t last_poll_ns = 0;
  for (const Id id : ledger().watchlists.wanting) {
    last_poll_ns = std::max(last_poll_ns, ledger().endpoint(id).retry.poll_ns);
  }
  EXPECT_GT(last_poll_ns - joined_ns, 5'000'000'000) << "they are not all polled at the full rate";
}

TEST_F(Patterns, OnlyItsOwnSuccessorTakesAwayADeadPublishersFrames) {
  RigClient& source = connect();
  const Id reader = subscribe(connect(), "cam/*", {.pattern = true});
  come_and_go(source, "cam/1");
  come_and_go(source, "cam/2");
  EXPECT_EQ(ledger().endpoint(reader).links.size(), 2);
  publish(source, "cam/1");
  EXPECT_EQ(known(reader).skipped_frames, 1);
  EXPECT_EQ(ledger().endpoint(reader).links.size(), 2);
}

TEST_F(Patterns, AreNotForwardedToAStreamThatTheyMatch) {
  RigClient& stage = connect();
  const Id input = subscribe(stage, "cam/*", {.pattern = true});
  const Id loop = publish(stage, "cam/all", {.forward_only = true});
  EXPECT_THAT(forward(stage, input, loop), is_refused(Code::invalid_argument, "matches it"));
  EXPECT_TRUE(forward(stage, input, publish(stage, "all", {.forward_only = true})));
}

TEST_F(Groups, MembersHaveOneNumberForEachUserAndQueuesOfTheirOwn) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  subscribe(connect(), "camera", {.group = "detector"});
  ASSERT_TRUE(rig->restart());
  subscribe(connect(), "cam*", {.pattern = true, .group = "detector"});
  subscribe(connect(bob), "camera", {.group = "detector"});
  subscribe(connect(), "camera", {.group = "tracker"});
  std::vector<std::uint64_t> groups;
  for (const v1::Link& link : known(camera).links) groups.push_back(link.group());
  EXPECT_EQ(groups.at(0), groups.at(1));
  EXPECT_EQ(std::set(groups.begin(), groups.end()).size(), 3);
  EXPECT_EQ(std::ranges::count(groups, 0), 0);
  EXPECT_EQ(pool_size(camera), 2 + 4 * 6);
  EXPECT_EQ(page(source).publishers[0].subscribers, 3);
}

TEST_F(Groups, MembersOnOneStreamMustAgreeOnThePolicy) {
  const Subscribing lossless{.policy = v1::LOSSLESS, .group = "g"};
  subscribe(connect(), "camera", {.group = "g"});
  EXPECT_THAT(try_subscribe(connect(), "camera", lossless),
              is_refused(Code::conflict, "has latest"));
  EXPECT_TRUE(try_subscribe(connect(), "microphone", lossless));
  const Id wide =
      subscribe(connect(), "c*", {.policy = v1::LOSSLESS, .pattern = true, .group = "g"});
  EXPECT_EQ(known(publish(connect(), "camera")).links.size(), 1);
  EXPECT_EQ(code_of(known(wide).refusals.at(0)), Code::conflict);
}

TEST_F(Groups, TheMembersHaveALimit) {
  RigClient& sink = connect();
  for (std::size_t count = 0; count < daemon::max_members; ++count) {
    subscribe(sink, "camera", {.group = "g"});
  }
  EXPECT_THAT(try_subscribe(sink, "camera", {.group = "g"}),
              is_refused(Code::too_large, "at most 64 members"));
}

TEST_F(Groups, ADriversFourBuffersServeThreeLatestMembers) {
  RigClient& source = connect();
  publish(source, "camera", {.pool = allocate_pool(source, 4)});
  for (int count = 0; count < 3; ++count) {
    EXPECT_TRUE(
        terms(subscribe(connect(), "camera", {.hold = 1, .group = "g"}))->unreserved_queue());
  }
  EXPECT_THAT(try_subscribe(connect(), "camera", {.hold = 1, .group = "g"}),
              is_refused(Code::exhausted, "leaves it none"));
}

using OldClients = ManyToOne;

TEST_F(OldClients, ServeNoGroupAndReadNoSharedStream) {
  publish(connect(), "old", {.revision = 0});
  publish(connect(), "shared", {.shared = true});
  EXPECT_THAT(try_subscribe(connect(), "old", {.group = "g"}),
              is_refused(Code::unsupported, "Upgrade"));
  EXPECT_THAT(try_subscribe(connect(), "shared", {.revision = 0}),
              is_refused(Code::unsupported, "Upgrade"));
}

TEST_F(OldClients, GetNoFramesWhoseSizesVaryByAnyWay) {
  const Id waiting = subscribe(connect(), "boxes", {.revision = 0});
  publish(connect(), "boxes", {.layout = varying_boxes});
  EXPECT_EQ(code_of(known(waiting).refusals.at(0)), Code::unsupported);
  EXPECT_THAT(try_subscribe(connect(), "boxes", {.revision = 0}),
              is_refused(Code::unsupported, "Upgrade"));

  RigClient& stage = connect();
  const Id output = publish(stage, "full", {.layout = Tensor{{100, 6}, DType::float32}});
  RigClient& viewer = connect();
  subscribe(viewer, "full", {.revision = 0});
  const Id input = subscribe(stage, "boxes");
  EXPECT_THAT(forward(stage, input, output), is_refused(Code::unsupported, "Upgrade"));
  kill(viewer);
  ASSERT_TRUE(forward(stage, input, output));
  EXPECT_THAT(try_subscribe(connect(), "full", {.revision = 0}),
              is_refused(Code::unsupported, "Upgrade"));
}

TEST_F(OldClients, LoseTheirLinkToHearOfThatAndGetAnotherOnceTheyHoldNothing) {
  RigClient& source = connect();
  publish(source, "boxes", {.layout = varying_boxes});
  RigClient& stage = connect();
  const Id input = subscribe(stage, "boxes");
  const Id output = publish(stage, "full", {.forward_only = true});
  const Id viewer = subscribe(connect(), "full", {.revision = 0});
  known(output);
  ASSERT_TRUE(forward(stage, input, output));
  ASSERT_TRUE(rig->restart());
  EXPECT_EQ(code_of(known(viewer).refusals.at(0)), Code::unsupported);
  const Id first = link_of(viewer)->id();
  abi::Link& shared = link_of(viewer)->shared();
  EXPECT_EQ(shared.publisher_status, abi::gone);

  shared.received = 1;
  kill(source);
  EXPECT_EQ(link_of(viewer)->id(), first);
  shared.returned = 1;
  EXPECT_TRUE(
      rig->run_until([&] { return link_of(viewer) != nullptr && link_of(viewer)->id() != first; }));
  EXPECT_TRUE(served(viewer));
}

}  // namespace
}  // namespace tensorheap::testing
