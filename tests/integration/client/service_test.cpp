// Calls and their replies.
#include "service_fixture.hpp"

namespace tensorheap::testing {

using Services = WithService;

TEST_F(Services, TheWorkerReadsTheCallersOwnPagesAndChoosesTheSizeOfTheReply) {
  Service service = worker(other);
  Buffer buffer = holding(0);
  const std::array metadata{std::byte{5}};
  for (std::uint64_t round = 0; round < 20; ++round) {
    fill(buffer, static_cast<int>(round));
    PendingCall pending = must(caller.submit(buffer, {.metadata = metadata}, patience));
    ServiceRequest request = must(service.receive(patience));
    EXPECT_EQ(std::tuple(inode_of(request), first_byte(request), request.writable()),
              std::tuple(inode_of(buffer), round, false));
    EXPECT_THAT(request.metadata(), ElementsAre(std::byte{5}));
    OutgoingFrame reply = must(request.acquire_reply(patience));
    must(reply.resize({round % 5}));
    EXPECT_FALSE(must(pending.try_result()));
    request.release();
    EXPECT_FALSE(must(pending.try_result()));
    must(reply.send());
    EXPECT_EQ(must(pending.result(patience)).size(), round % 5);
    EXPECT_FALSE(pending);
  }
}

TEST_F(Services, AFrameIsLentWithItsOriginAndStaysTheCallers) {
  Service service = worker(other);
  Publisher camera = must(other.publish("camera", Tensor{{UpTo{9}}}));
  Subscriber pictures = must(client.subscribe("camera"));
  for (std::size_t count = 1; count < 30; ++count) {
    const std::vector pixels(count % 9 + 1, static_cast<std::byte>(count));
    must(camera.send(Array{pixels}, {.timestamp = 77}, patience));
    const Frame frame = must(pictures.receive(patience));
    PendingCall pending = must(caller.submit(frame, {}, patience));
    ServiceRequest request = must(service.receive(patience));
    EXPECT_EQ(std::tuple(request.origin(), request.timestamp(), request.size(), inode_of(request)),
              std::tuple(frame.origin(), 77, pixels.size(), inode_of(frame)));
    answer(std::move(request));
    const Frame reply = must(pending.result(patience));
    EXPECT_EQ(std::tuple(reply.origin(), first_byte(reply)), std::tuple(frame.origin(), count + 1));
    EXPECT_EQ(first_byte(frame), count);
  }
}

TEST_F(Services, RepliesFindTheirCallsInAnyOrder) {
  Service service = worker(other, {.hold = 4});
  Caller second = must(client.caller("next"));
  const std::array buffers{holding(10), holding(20), holding(30)};
  std::array pending{must(caller.submit(buffers[0])), must(second.submit(buffers[1])),
                     must(caller.submit(buffers[2])), must(caller.submit(buffers[0]))};
  std::vector<ServiceRequest> batch = must(service.receive_batch(4, patience, patience));
  for (; !batch.empty(); batch.pop_back()) answer(std::move(batch.back()));
  EXPECT_THAT((std::array{result_of(pending[0]), result_of(pending[1]), result_of(pending[2]),
                          result_of(pending[3])}),
              ElementsAre(11, 21, 31, 11));
}

TEST_F(Services, ARequestThatIsNotAnsweredFailsItsCallAlone) {
  Service service = worker(other);
  const Buffer buffer = holding(1);
  const auto outcome_of = [&](const auto& treat) {
    PendingCall pending = must(caller.submit(buffer, {}, patience));
    treat(must(service.receive(patience)));
    return pending.result(patience);
  };
  // More often than there are places, so each must come back.
  for (int round = 0; round < 10; ++round) {
    const auto failed =
        outcome_of([](ServiceRequest request) { must(request.fail("too\x1b dark")); });
    EXPECT_EQ(code_of(failed), Code::request_failed);
    EXPECT_THAT(message_of(failed), AllOf(HasSubstr("dark"), ::testing::Not(HasSubstr("\x1b"))));
    EXPECT_EQ(code_of(outcome_of([](const ServiceRequest&) {})), Code::request_failed);
    EXPECT_EQ(code_of(outcome_of([](ServiceRequest request) { must(request.acquire_reply()); })),
              Code::request_failed);
  }
  EXPECT_EQ(first_byte(must(outcome_of(answer))), 2);
}

TEST_F(Services, AFailureWaitsUnreadWhileOtherCallersJoin) {
  Service service = worker(other);
  const Buffer buffer = holding(1);
  PendingCall failed = must(caller.submit(buffer, {}, patience));
  must(must(service.receive(patience)).fail("too dark"));
  Caller newcomer = must(client.caller(caller.name()));
  PendingCall answered = must(newcomer.submit(buffer, {}, patience));
  answer(must(service.receive(patience)));
  EXPECT_EQ(result_of(answered), 2);
  EXPECT_THAT(message_of(failed.result(patience)), HasSubstr("too dark"));
}

TEST_F(Services, ARequestHasOneAnswerAndARefusedOneDoesNotCount) {
  Service service = worker(other);
  const Buffer buffer = holding(1);
  PendingCall pending = must(caller.submit(buffer));
  ServiceRequest request = must(service.receive(patience));
  const std::array<std::byte, 5> too_long{};
  EXPECT_FALSE(request.reply(Array{too_long}));
  OutgoingFrame reply = must(request.acquire_reply(patience));
  OutgoingFrame second = must(request.acquire_reply(patience));
  fill(reply, 9);
  must(reply.send());
  EXPECT_FALSE(second.send());
  EXPECT_FALSE(request.reply(Array{}, {}, 0s));
  request.release();
  EXPECT_EQ(code_of(request.fail("late")), Code::closed);
  EXPECT_EQ(result_of(pending), 9);
  EXPECT_EQ(code_of(pending.result(0s)), Code::closed);
}

TEST_F(Services, WithNoWorkerACallWaitsAndItsTimeoutSaysSo) {
  const Buffer buffer = holding(1);
  for (int round = 0; round < 10; ++round) {
    const auto unheard = caller.call(buffer, {}, 1ms);
    EXPECT_EQ(code_of(unheard), Code::timeout);
    EXPECT_THAT(message_of(unheard), HasSubstr("no worker"));
  }
  EXPECT_EQ(caller.workers(), 0);
  auto reply = std::async(std::launch::async, [&] { return caller.call(buffer, {}, patience); });
  Service service = worker(other);
  answer(must(service.receive(patience)));
  EXPECT_EQ(first_byte(must(reply.get())), 2);
  EXPECT_EQ(caller.workers(), 1);
  EXPECT_FALSE(must(service.try_receive())) << "a call that was given up unsent stays unsent";
}

TEST_F(Services, ACallThatTimedOutKeepsItsPlaceAndItsLateReplyIsDiscarded) {
  Service service = worker(other);
  Caller single = must(client.caller("next", {.in_flight = 1}));
  const std::array buffers{holding(10), holding(20)};
  PendingCall slow = must(single.submit(buffers[0], {}, patience));
  ServiceRequest request = must(service.receive(patience));
  EXPECT_EQ(code_of(slow.result(1ms)), Code::timeout);
  slow.release();
  EXPECT_FALSE(must(single.try_submit(buffers[1])));
  EXPECT_EQ(code_of(single.submit(buffers[1], {}, 1ms)), Code::timeout);
  answer(std::move(request));
  PendingCall next = must(single.submit(buffers[1], {}, patience));
  answer(must(service.receive(patience)));
  EXPECT_EQ(result_of(next), 21);
}

TEST_F(Services, HeldRepliesHaveALimitAndDoNotChange) {
  Service service = worker(other);
  Caller single = must(client.caller("next", {.in_flight = 1}));
  Buffer buffer = holding(0);
  const auto call = [&](int value) {
    fill(buffer, value);
    PendingCall pending = must(single.submit(buffer, {}, patience));
    answer(must(service.receive(patience)));
    return must(pending.result(patience));
  };
  const Frame held = call(100);
  for (int value = 0; value < 30; ++value) EXPECT_EQ(first_byte(call(value)), value + 1);
  const Frame second = call(0);
  EXPECT_EQ(code_of(single.submit(buffer, {}, patience)), Code::hold_limit);
  EXPECT_EQ(first_byte(held), 101);
}

TEST_F(Services, MemoryThatMissesANeedIsRefusedWithThatNeed) {
  Service service = worker(other, {.needs = {.stride_alignment = 64}});
  const Image crop{"GRAY8", 10, 10};
  const Buffer packed = must(client.allocate(crop));
  const auto refused = caller.call(packed, {}, patience);
  EXPECT_EQ(code_of(refused), Code::conflict);
  EXPECT_THAT(message_of(refused), AllOf(HasSubstr("stride"), HasSubstr("64")));

  const Buffer padded =
      must(client.allocate(crop, {.needs = {.stride_alignment = 64}, .zero = true}));
  PendingCall pending = must(caller.submit(padded));
  answer(must(service.receive(patience)));
  EXPECT_EQ(result_of(pending), 1);
}

TEST_F(Services, LayoutsMustAgree) {
  const Service service = worker(other, {.request = Tensor{{UpTo{8}}}});
  EXPECT_EQ(code_of(caller.call(holding(1), {}, patience)), Code::layout_mismatch);
  EXPECT_EQ(code_of(other.serve("next", Blob{1})), Code::layout_mismatch);
  EXPECT_EQ(to_string(service.reply_layout()), "uint8[<=4]");
  EXPECT_EQ(code_of(other.publish("next", Blob{1})), Code::ok) << "a stream is apart from it";
}

TEST_F(Services, ABadArgumentIsRefusedAtOnce) {
  const Service service = worker(other);
  EXPECT_EQ(code_of(caller.call(Buffer(), {}, patience)), Code::closed);
  EXPECT_EQ(code_of(caller.call(Frame(), {}, patience)), Code::closed);
  EXPECT_THAT(message_of(client.caller("next", {.in_flight = 129})), HasSubstr("128"));
  EXPECT_FALSE(client.caller("next", {.in_flight = 0}));
}

TEST_F(Services, BothFdsAreReadableForWorkAndThenQuiet) {
  Service service = worker(other);
  const int serving = must(service.fd());
  const int calling = must(caller.fd());
  const Buffer buffer = holding(1);
  for (int round = 0; round < 3; ++round) {
    PendingCall pending = must(caller.submit(buffer));
    ServiceRequest request;
    while (!request && readable(serving, patience)) request = must(service.try_receive());
    answer(std::move(request));
    while (!pending.done() && readable(calling, patience)) must(caller.poll());
    EXPECT_EQ(first_byte(must(pending.try_result())), 2);
    must(caller.poll());
    EXPECT_FALSE(must(service.try_receive()));
    EXPECT_FALSE(readable(calling, 0s));
    EXPECT_FALSE(readable(serving, 0s));
  }
}

TEST_F(Services, CallsGoOnWhileTheDaemonIsStoppedAndAfterItsRestart) {
  Service service = worker(other);
  const Buffer buffer = holding(1);
  const auto call_on = [&](Service& one) {
    PendingCall pending = must(caller.submit(buffer, {}, patience));
    answer(must(one.receive(patience)));
    return result_of(pending);
  };
  EXPECT_EQ(call_on(service), 2);
  daemon.stop();
  for (int round = 0; round < 50; ++round) EXPECT_EQ(call_on(service), 2);
  daemon.crash();
  EXPECT_EQ(call_on(service), 2);
  service.close();
  Service later = worker(other);
  ASSERT_TRUE(eventually([&] { return caller.workers() == 1; }));
  auto reply = std::async(std::launch::async, [&] { return caller.call(buffer, {}, patience); });
  answer(must(later.receive(patience)));
  EXPECT_EQ(first_byte(must(reply.get())), 2);
}

TEST_F(Services, EverNewBuffersUseUpNoDescriptors) {
  Service service = worker(other);
  const auto call_with_new_buffers = [&] {
    for (int value = 0; value < 200; ++value) {
      PendingCall pending = must(caller.submit(holding(value), {}, patience));
      answer(must(service.receive(patience)));
      EXPECT_EQ(result_of(pending), value + 1);
    }
    return open_fds();
  };
  const auto warm = call_with_new_buffers();
  EXPECT_LE(call_with_new_buffers(), warm + 8);
}

TEST_F(Services, AWorkerCanLendItsRequestToAnotherService) {
  Service front = must(other.serve("front", Blob{1}));
  Client third = daemon.connect();
  Service back = worker(third);
  Caller onward = must(other.caller("next"));
  Caller outer = must(client.caller("front"));
  const Buffer buffer = holding(4);
  PendingCall pending = must(outer.submit(buffer));
  ServiceRequest request = must(front.receive(patience));
  PendingCall inner = must(onward.submit(request, {}, patience));
  answer(must(back.receive(patience)));
  must(request.reply(Array{must(must(inner.result(patience)).read()).bytes()}));
  EXPECT_EQ(result_of(pending), 5);
}

}  // namespace tensorheap::testing
