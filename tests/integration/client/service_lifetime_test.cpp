// Services under threads, deaths, forks, and handles that outlive what made them.
#include "service_fixture.hpp"

namespace tensorheap::testing {

using ServiceLifetimes = WithService;

TEST_F(ServiceLifetimes, ThreadsOnOneCallerAndOneServiceEachGetTheirOwnReplies) {
  std::array services{worker(other), worker(other)};
  std::vector<std::jthread> workers;
  for (const int index : {0, 0, 1}) workers.emplace_back(serve, std::ref(services.at(index)));
  std::vector<std::future<int>> callers(6);
  for (int first = 0; auto& mistakes : callers) {
    mistakes = std::async(std::launch::async, [&, base = 40 * first++] {
      Buffer buffer = holding(0);
      int wrong = 0;
      for (int round = 0; round < 300; ++round) {
        fill(buffer, base + round % 40);
        wrong += first_byte(must(caller.call(buffer, {}, patience))) != base + round % 40 + 1;
      }
      return wrong;
    });
  }
  for (const auto& mistakes : callers) mistakes.wait();
  for (Service& service : services) service.close();
  for (auto& mistakes : callers) EXPECT_EQ(mistakes.get(), 0);
}

TEST_F(ServiceLifetimes, RequestsAreAnsweredByOtherThreadsThanTheOneThatWaits) {
  Service service = worker(other, {.hold = 8});
  const std::jthread dispatcher([&] {
    std::vector<std::jthread> helpers;
    while (auto request = service.receive()) helpers.emplace_back(answer, std::move(*request));
  });
  const std::array buffers{holding(1), holding(2)};
  for (int round = 0; round < 30; ++round) {
    std::array pending{must(caller.submit(buffers[0])), must(caller.submit(buffers[1]))};
    EXPECT_EQ(result_of(pending[1]), 3);
    EXPECT_EQ(result_of(pending[0]), 2);
  }
  service.close();
}

TEST_F(ServiceLifetimes, ClosingEndsEveryWait) {
  Service idle = must(other.serve("idle", Blob{1}));
  const Service stuck = worker(other);
  const Buffer buffer = holding(1);
  std::vector<std::future<Code>> waits(8);
  // More calls than there are places, so that some wait for one.
  for (std::size_t index = 0; index < waits.size(); ++index) {
    waits[index] = std::async(std::launch::async, [&, index] {
      return index < 2 ? code_of(idle.receive()) : code_of(caller.call(buffer));
    });
  }
  EXPECT_EQ(waits.back().wait_for(50ms), std::future_status::timeout);
  idle.close();
  client.close();
  for (auto& wait : waits) EXPECT_EQ(wait.get(), Code::closed);
}

TEST_F(ServiceLifetimes, RepliesAndPendingCallsOutliveTheCallerAndItsClient) {
  Service service = worker(other);
  PendingCall answered = must(caller.submit(holding(1)));
  PendingCall unanswered = must(caller.submit(holding(7)));
  answer(must(service.receive(patience)));
  ServiceRequest orphan = must(service.receive(patience));
  const Frame reply = must(answered.result(patience));
  caller = {};
  client = {};
  EXPECT_EQ(code_of(unanswered.result(patience)), Code::closed);
  EXPECT_EQ(first_byte(orphan), 7);
  EXPECT_EQ(message_of(orphan.reply(Array{}, {}, patience)), "no error");

  Caller next = must(other.caller("next"));
  const Buffer zeros = must(other.allocate(1, {.zero = true}));
  for (int round = 0; round < 40; ++round) {
    PendingCall pending = must(next.submit(zeros, {}, patience));
    answer(must(service.receive(patience)));
    EXPECT_EQ(result_of(pending), 1);
  }
  EXPECT_EQ(first_byte(reply), 2);
}

TEST_F(ServiceLifetimes, RequestsOutliveTheServiceAndGoToAnotherWorker) {
  Service service = worker(other);
  std::array pending{must(caller.submit(holding(1))), must(caller.submit(holding(2)))};
  ServiceRequest request = must(service.receive(patience));
  OutgoingFrame reply = must(request.acquire_reply(patience));
  service = {};
  other = {};
  EXPECT_EQ(first_byte(request), 1);
  EXPECT_EQ(code_of(reply.send()), Code::closed);
  request.release();
  reply.release();

  Service next = worker(client);
  const std::jthread thread(serve, std::ref(next));
  std::array results{pending[0].result(patience), pending[1].result(patience)};
  next.close();
  EXPECT_EQ(first_byte(must(std::move(results[0]))), 2);
  EXPECT_EQ(first_byte(must(std::move(results[1]))), 3);
}

TEST_F(ServiceLifetimes, ViewsThatOutliveTheirRepliesStayMappedAndHoldNobodyUp) {
  Service service = worker(other);
  std::vector<ReadView> views;
  for (int value = 0; value < 100; ++value) {
    PendingCall pending = must(caller.submit(holding(value), {}, patience));
    ServiceRequest request = must(service.receive(patience));
    views.push_back(must(request.read()));
    answer(std::move(request));
    EXPECT_EQ(result_of(pending), value + 1);
  }
  service = {};
  other = {};
  for (int value = 0; const ReadView& view : views) {
    EXPECT_EQ(std::tuple(to_string(view.layout()), view.bytes().back()),
              std::tuple("100 bytes", static_cast<std::byte>(value++)));
  }
}

TEST_F(ServiceLifetimes, ALentFrameIsUnchangedAfterItsCallerHasGone) {
  Service service = worker(other);
  Publisher camera = must(other.publish("camera", Blob{1}));
  Subscriber pictures = must(client.subscribe("camera"));
  send_value(camera, 1);
  PendingCall pending = must(caller.submit(must(pictures.receive(patience)), {}, patience));
  const ServiceRequest request = must(service.receive(patience));
  pending.release();
  client.close();
  const Subscriber witness = must(other.subscribe("camera", {.depth = 16}));
  for (int value = 2; value < 100; ++value) send_value(camera, value);
  EXPECT_EQ(first_byte(request), 1);
}

TEST_F(ServiceLifetimes, AReleasedArgumentIsNotReusedUnderTheWorker) {
  Service service = worker(other);
  const PendingCall pending = must(caller.submit(holding(1)));
  for (int value = 2; value < 10; ++value) holding(value);
  must(client.release_all());
  EXPECT_EQ(first_byte(must(service.receive(patience))), 1);
}

TEST_F(ServiceLifetimes, ARequestThatKillsTwoWorkersFailsAndNoOtherDoes) {
  const auto work = [&] {
    Client own = daemon.connect();
    Service service = worker(own, {.hold = 4});
    while (auto batch = service.receive_batch(4, 5ms, patience)) {
      for (const ServiceRequest& request : *batch) {
        if (first_byte(request) == 13) die();
      }
      for (ServiceRequest& request : *batch) answer(std::move(request));
    }
    return 1;
  };
  const std::array<Child, 3> workers{Child(work), Child(work), Child(work)};
  ASSERT_TRUE(eventually([&] { return caller.workers() == 3; }));
  std::array pending{must(caller.submit(holding(1))), must(caller.submit(holding(13))),
                     must(caller.submit(holding(2))), must(caller.submit(holding(3)))};
  EXPECT_EQ(code_of(pending[1].result(patience)), Code::request_failed);
  EXPECT_THAT((std::array{result_of(pending[0]), result_of(pending[2]), result_of(pending[3])}),
              ElementsAre(2, 3, 4));
  EXPECT_TRUE(eventually([&] { return caller.workers() == 1; }));
}

TEST_F(ServiceLifetimes, ACallOutlastsItsOnlyWorker) {
  Child doomed([&] {
    Client own = daemon.connect();
    Service service = worker(own);
    const ServiceRequest request = must(service.receive(patience));
    return die();
  });
  ASSERT_TRUE(eventually([&] { return caller.workers() == 1; }));
  PendingCall pending = must(caller.submit(holding(1)));
  EXPECT_EQ(doomed.wait(), 0);
  auto result = std::async(std::launch::async, [&] { return pending.result(patience); });
  Service service = worker(other);
  ServiceRequest request = must(service.receive(patience));
  EXPECT_TRUE(request.redelivered());
  answer(std::move(request));
  EXPECT_EQ(first_byte(must(result.get())), 2);
}

TEST_F(ServiceLifetimes, AForkedChildCanNeitherUseNorDisturbACall) {
  Service service = worker(other);
  const Buffer buffer = holding(1);
  PendingCall pending = must(caller.submit(buffer));
  ServiceRequest request = must(service.receive(patience));
  const auto codes_in_child = [&] {
    const std::array codes{code_of(caller.call(buffer)), code_of(pending.result()),
                           code_of(caller.poll()),       code_of(service.receive()),
                           code_of(request.fail("no")),  code_of(request.acquire_reply())};
    request = {};
    pending = {};
    caller = {};
    service = {};
    return static_cast<int>(std::ranges::count(codes, Code::forked));
  };
  EXPECT_EQ(in_child(codes_in_child), 6);
  EXPECT_FALSE(must(pending.try_result()));
  answer(std::move(request));
  EXPECT_EQ(result_of(pending), 2);
}

TEST_F(ServiceLifetimes, EndpointsThatComeAndGoLeaveNoDescriptor) {
  const Buffer buffer = holding(1);
  const auto one_life = [&] {
    Service service = must(other.serve("brief", Tensor{{1}}));
    Caller brief = must(client.caller("brief"));
    PendingCall pending = must(brief.submit(buffer, {}, patience));
    answer(must(service.receive(patience)));
    EXPECT_EQ(result_of(pending), 2);
  };
  one_life();
  const auto before = open_fds();
  for (int round = 0; round < 10; ++round) one_life();
  EXPECT_LE(open_fds(), before);
}

TEST(EmptyServiceHandles, FailAsClosed) {
  EXPECT_EQ(code_of(Service().receive()), Code::closed);
  EXPECT_EQ(code_of(Service().receive_batch(1)), Code::closed);
  EXPECT_EQ(code_of(ServiceRequest().reply(Array{})), Code::closed);
  EXPECT_EQ(code_of(Caller().call(Buffer())), Code::closed);
  EXPECT_EQ(code_of(PendingCall().result()), Code::closed);
  EXPECT_EQ(Caller().workers(), 0);
  EXPECT_FALSE(Frame().redelivered());
  EXPECT_EQ(Frame().origin(), Origin{});
  EXPECT_EQ(Frame().stream(), "");
}

}  // namespace tensorheap::testing
