// Workers and callers: their two links, who pays, and who is refused.
#include "proto/convert.hpp"
#include "streams/routing.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

/// A worker's or a caller's endpoints.
struct Ends {
  Id replies = 0;
  Id requests = 0;
};

class Services : public Scene {
 protected:
  Ends serve(RigClient& client, const std::optional<Layout>& request = {}) {
    const Id replies = publish(client, "detect", {.hold = 8, .channel = v1::REPLIES});
    return {replies, subscribe(client, "detect",
                               {.hold = 8,
                                .policy = v1::LOSSLESS,
                                .size_alignment = 512,
                                .layout = request,
                                .channel = v1::REQUESTS,
                                .partner = replies})};
  }
  Result<Ends> try_call(RigClient& client, std::uint32_t in_flight = 2) {
    const Id replies = subscribe(
        client, "detect",
        {.depth = in_flight, .hold = in_flight, .policy = v1::LOSSLESS, .channel = v1::REPLIES});
    const auto requests = try_publish(
        client, "detect",
        {.hold = in_flight, .forward_only = true, .channel = v1::REQUESTS, .partner = replies});
    if (!requests) notify(client, Notice::close, replies);
    return requests.map([&](Id id) { return Ends{replies, id}; });
  }
  Ends call(RigClient& client, std::uint32_t in_flight = 2) {
    return try_call(client, in_flight).value();
  }
  /// How many reply links and request links are alive.
  std::pair<int, int> links_of(Ends ends) {
    const auto count = [&](Id id) {
      return static_cast<int>(std::ranges::count_if(
          ledger().endpoint(id).links, [&](Id link) { return !ledger().link(link).ended(); }));
    };
    return {count(ends.replies), count(ends.requests)};
  }
};

TEST_F(Services, AWorkerAndACallerGetTwoLinksThatNameEachOther) {
  const Layout image = Image{"RGB", UpTo{64}, UpTo{64}};
  RigClient& client = connect(bob);
  const Ends caller = call(client, 3);
  ASSERT_TRUE(rig->restart());
  const Ends worker = serve(connect(), image);
  const Ends other = serve(connect(bob));
  publish(connect(), "detect");

  const v1::Link requests = known(caller.requests).links.at(0);
  EXPECT_EQ(std::tuple(requests.depth(), requests.hold()), std::tuple(3, 8));
  EXPECT_EQ(from_proto(requests.layout()), image);
  EXPECT_EQ(requests.peer_id(), worker.replies);
  EXPECT_EQ(known(caller.replies).links.at(0).peer_id(), worker.replies);
  EXPECT_EQ(known(caller.replies).links.at(0).depth(), 3);
  EXPECT_EQ(known(worker.requests).links.at(0).peer_id(), caller.replies);
  EXPECT_EQ(known(worker.replies).links.at(0).peer_id(), caller.replies);
  EXPECT_TRUE(requests.group() != 0 &&
              requests.group() == known(caller.requests).links.at(1).group());
  EXPECT_EQ(known(caller.requests).latest.subscribers(0).needs().size_alignment(), 512);
  EXPECT_EQ(page(client).publishers[0].subscribers, 1);

  EXPECT_EQ(links_of(caller), std::pair(2, 2));
  EXPECT_EQ(std::tuple(pool_size(other.replies), pool_size(caller.requests)), std::tuple(8 + 6, 0));
  EXPECT_EQ(charged(client), 2 * 6);
}

TEST_F(Services, EachSideIsSentAllThatAReplyNeedsBeforeTheLinkForRequests) {
  RigClient& server = connect();
  const Ends worker = serve(server);
  known(worker.replies);
  RigClient& client = connect();
  call(client, 40);
  int buffers = 0;
  int reply_links = 0;
  int request_links = 0;
  for (const Delivered& packet : rig->read_all(server)) {
    buffers += packet.message.publisher().new_buffers_size();
    reply_links += packet.message.publisher().new_links_size();
    if (packet.message.subscriber().new_links().empty()) continue;
    EXPECT_EQ(std::tuple(buffers, reply_links, ++request_links), std::tuple(80, 1, 1));
  }
  EXPECT_EQ(request_links, 1);
  std::string order;
  for (const Delivered& packet : rig->read_all(client)) {
    if (!packet.message.subscriber().new_links().empty()) order += "replies ";
    if (!packet.message.publisher().new_links().empty()) order += "requests";
  }
  EXPECT_EQ(order, "replies requests");
}

TEST_F(Services, ACallerThatNoWorkerCanTakeIsRefusedWithTheCause) {
  RigClient& cramped = connect();
  const Ends worker = serve(cramped);
  limit_heap(10);
  EXPECT_THAT(try_call(connect()), is_refused(Code::exhausted, "detect"));
  limit_heap(100);
  state_budget(cramped, 40);
  EXPECT_THAT(try_call(connect(), 8), is_refused(Code::out_of_fds, "a worker of \"detect\""));
  EXPECT_EQ(links_of(worker), std::pair(0, 0));
  EXPECT_EQ(pool_size(worker.replies), 8);
  EXPECT_TRUE(known(worker.requests).refusals.empty());
}

TEST_F(Services, ACallerIsToldOfARefusalOnlyWhileItHasNoWorker) {
  RigClient& cramped = connect();
  const Ends small = serve(cramped);
  state_budget(cramped, 40);
  RigClient& roomy = connect();
  serve(roomy);
  const Ends caller = call(connect(), 8);
  EXPECT_EQ(links_of(caller), std::pair(1, 1));
  EXPECT_TRUE(known(caller.replies).refusals.empty());
  kill(roomy);
  ASSERT_EQ(known(caller.replies).refusals.size(), 1);
  EXPECT_EQ(code_of(known(caller.replies).refusals[0]), Code::out_of_fds);
  ASSERT_TRUE(rig->restart());
  state_budget(cramped, 400);
  EXPECT_TRUE(rig->run_until([&] { return links_of(caller) == std::pair(1, 1); }));
  EXPECT_EQ(known(caller.replies).refusals.size(), 1);
  EXPECT_TRUE(known(small.requests).refusals.empty());
}

TEST_F(Services, ServingFallsUnderThePublishRuleAndCallingUnderTheSubscribeRule) {
  constexpr uid_t carol = 1003;
  reconfigure([](daemon::Config& now) {
    now.names = {{.pattern = "detect",
                  .publish = daemon::Principals{.users = {alice}},
                  .subscribe = {.users = {bob}}}};
  });
  EXPECT_THAT(try_publish(connect(bob), "detect", {.channel = v1::REPLIES}),
              is_refused(Code::permission_denied, "uid 1002"));
  const Ends early = call(connect(carol));
  serve(connect(alice));
  EXPECT_EQ(code_of(known(early.replies).refusals.at(0)), Code::permission_denied);
  EXPECT_EQ(links_of(early), std::pair(0, 0));
  EXPECT_THAT(try_call(connect(carol)), is_refused(Code::permission_denied, "the service"));
  EXPECT_EQ(links_of(call(connect(bob))), std::pair(1, 1));
}

TEST_F(Services, WorkersMustAgreeOnTheReplyAndHaveALimit) {
  RigClient& server = connect();
  for (std::size_t count = 0; count < daemon::max_shared_publishers; ++count) {
    publish(server, "detect", {.hold = 1, .channel = v1::REPLIES});
  }
  EXPECT_THAT(try_publish(server, "detect", {.layout = Blob{1}, .channel = v1::REPLIES}),
              is_refused(Code::layout_mismatch, "the workers of the service"));
  EXPECT_THAT(try_publish(server, "detect", {.channel = v1::REPLIES}),
              is_refused(Code::too_large, "at most 64 workers"));
}

TEST_F(Services, APartnerIsTheClientsOwnFirstEndpointAndIsTakenOnce) {
  RigClient& client = connect();
  const Ends caller = call(client);
  const Id plain = subscribe(client, "detect");
  const Id foreign = call(connect()).replies;
  for (const Id partner : {Id{0}, caller.replies, caller.requests, plain, foreign}) {
    EXPECT_THAT(try_publish(client, "detect",
                            {.forward_only = true, .channel = v1::REQUESTS, .partner = partner}),
                is_refused(Code::not_found, "the partner"));
  }
  EXPECT_THAT(forward(client, plain, caller.requests), is_refused(Code::invalid_argument, "lent"));
}

TEST_F(Services, ALostLinkEndsItsOppositeAndBothAreMadeAgain) {
  const Ends worker = serve(connect());
  RigClient& client = connect();
  const Ends caller = call(client);
  known(worker.requests);
  notify(client, Notice::lost_link, known(caller.requests).links.at(0).id());
  EXPECT_EQ(links_of(caller), std::pair(1, 1));
  EXPECT_EQ(known(caller.replies).links.size(), 2);
  EXPECT_EQ(known(worker.requests).links.size(), 2);
}

TEST_F(Services, ACallerThatClosesKeepsTheRepliesThatItHolds) {
  const Ends worker = serve(connect());
  RigClient& client = connect();
  const Ends caller = call(client);
  known(worker.replies);
  known(caller.replies);
  notify(client, Notice::close, caller.requests);
  EXPECT_EQ(links_of(worker), std::pair(1, 0));
  EXPECT_EQ(link_of(caller.replies)->shared().subscriber_left, 1);
  EXPECT_EQ(pool_size(worker.replies), 8 + 4);
  EXPECT_EQ(links_of(serve(connect())), std::pair(0, 0));
  notify(client, Notice::close, caller.replies);
  EXPECT_EQ(pool_size(worker.replies), 8);
}

TEST_F(Services, OneThatIsLeavingKeepsItsPartnerThroughARestart) {
  const Ends worker = serve(connect());
  RigClient& client = connect();
  const Ends caller = call(client);
  notify(client, Notice::leaving, caller.replies);
  ASSERT_TRUE(rig->restart());
  notify(client, Notice::close, caller.replies);
  EXPECT_EQ(links_of(worker), std::pair(0, 0));
}

TEST_F(Services, ADriversFrameThatADeadCallerLentIsWithheldUntilTheWorkerLetsGo) {
  const Ends worker = serve(connect());
  RigClient& client = connect();
  call(client);
  RigClient& source = connect();
  const std::vector<Id> pool = allocate_pool(source, 4);
  const Id camera = publish(source, "camera", {.pool = pool});
  subscribe(client, "camera");
  EXPECT_EQ(pool_size(camera), 4);
  known(worker.requests);
  rig->read_all(client);
  abi::DriverLoans& loans = loans_of(*link_of(worker.requests));
  loans.slots = 1;
  loans.buffer_ids[0] = pool[1];
  loans.loans[0] = 1;
  known(camera).buffers.clear();
  kill(client);
  notify(source, Notice::lost_buffer, pool[1]);
  EXPECT_TRUE(known(camera).buffers.empty());
  loans.loans[0] = 0;
  ASSERT_TRUE(rig->run_until([&] { return ledger().watchlists.withholding.empty(); }));
  EXPECT_THAT(known(camera).buffers, ::testing::ElementsAre(pool[1]));
}

}  // namespace
}  // namespace tensorheap::testing
