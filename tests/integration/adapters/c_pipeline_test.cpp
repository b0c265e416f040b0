// Varying sizes, records, groups and services, from C.
#include <poll.h>

#include <thread>

#include "c_fixture.hpp"

namespace tensorheap::testing {
namespace {

constexpr tensorheap_layout few_bytes{.kind = TENSORHEAP_TENSOR,
                                      .dtype = TENSORHEAP_UINT8,
                                      .rank = 1,
                                      .shape = {TENSORHEAP_UP_TO | 8}};
constexpr std::array<tensorheap_field, 2> fields{{
    {"label", few_bytes},
    {"mask",
     {.kind = TENSORHEAP_IMAGE,
      .format = "GRAY8",
      .width = TENSORHEAP_UP_TO_PIXELS | 64,
      .height = TENSORHEAP_UP_TO_PIXELS | 48}},
}};

class CPipeline : public CApi {
 public:
  void send_text(const char* text, const tensorheap_send_options* options = nullptr) {
    const tensorheap_array array{text, std::strlen(text)};
    ok(tensorheap_publisher_send(publisher, &array, 1, options, long_enough, nullptr));
  }
  std::string text_of(const tensorheap_frame* received) {
    ok(tensorheap_frame_read(received, long_enough, view.out()));
    std::string text(static_cast<const char*>(tensorheap_view_data(view)),
                     tensorheap_view_size(view));
    view.out();
    return text;
  }
  void open_service(const tensorheap_caller_options* options = nullptr) {
    ok(tensorheap_serve(client, "echo", &few_bytes, nullptr, service.out()));
    ok(tensorheap_open_caller(client, "echo", options, caller.out()));
    ok(tensorheap_allocate(client, &page, nullptr, buffer.out()));
  }
  void submit() {
    ok(tensorheap_caller_submit(caller, {.buffer = buffer}, nullptr, long_enough, pending.out()));
    ok(tensorheap_service_receive(service, long_enough, request.out()));
  }

  const tensorheap_layout result = tensorheap_record(fields.data(), fields.size());
  Own<tensorheap_service, tensorheap_service_free> service;
  Own<tensorheap_caller, tensorheap_caller_free> caller;
  Own<tensorheap_pending_call, tensorheap_pending_call_free> pending;
  Own<tensorheap_request, tensorheap_frame_free> request;
};

TEST_F(CPipeline, ARecordIsResizedWrittenAndReadByField) {
  ok(tensorheap_publish(client, "s", &result, nullptr, publisher.out()));
  ok(tensorheap_subscribe(client, "s", nullptr, subscriber.out()));
  ok(tensorheap_publisher_acquire(publisher, long_enough, outgoing.out()));
  const std::array<std::uint64_t, 2> shape{2, 3};
  const std::array arrays{tensorheap_array{"cat", 3, nullptr, 0, "label"},
                          tensorheap_array{"abcdef", 6, shape.data(), 2, "mask"}};
  ok(tensorheap_outgoing_fill(outgoing, arrays.data(), arrays.size()));
  ok(tensorheap_outgoing_resize(outgoing, "label", shape.data(), 1));
  ok(tensorheap_outgoing_send(&outgoing.handle, nullptr, nullptr));

  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  ok(tensorheap_frame_read(frame, 0, view.out()));
  tensorheap_field_view field{};
  ok(tensorheap_view_field(view, "label", &field));
  EXPECT_EQ(std::string(static_cast<const char*>(field.data), field.size), "ca");
  ok(tensorheap_view_field(view, "mask", &field));
  EXPECT_EQ(std::tuple(field.layout.height, field.planes[0].columns, field.planes[1].data),
            std::tuple(2U, 3U, nullptr));
  EXPECT_EQ(static_cast<const char*>(field.planes[0].data)[field.planes[0].stride], 'd');
  EXPECT_THAT(said(tensorheap_view_field(view, "boxes", &field)), StartsWith("not_found"));

  const tensorheap_layout actual = tensorheap_memory_layout(tensorheap_frame_memory(frame));
  const tensorheap_layout bounds = tensorheap_memory_bounds(tensorheap_frame_memory(frame));
  EXPECT_EQ(tensorheap_layout_field_count(&actual), 2U);
  EXPECT_EQ(tensorheap_layout_field(&actual, 0).layout.shape[0], 2U);
  EXPECT_EQ(tensorheap_layout_field(&bounds, 0).layout.shape[0], TENSORHEAP_UP_TO | 8);
  EXPECT_EQ(static_cast<const char*>(tensorheap_view_data(view)) +
                tensorheap_layout_field(&actual, 1).offset,
            field.data);
  EXPECT_EQ(tensorheap_layout_field(&actual, 2).name, nullptr);
}

TEST_F(CPipeline, AProgramThatKnowsNoRecordsCanPassOneOnAndMistakesItForNothingElse) {
  Client other = daemon.connect();
  const Buffer made = must(other.allocate(record({{"a", Tensor{{3}}}, {"b", Blob{5}}})));
  ok(tensorheap_open(client, must(made.share()).c_str(), buffer.out()));
  const tensorheap_layout copy = tensorheap_memory_layout(tensorheap_buffer_memory(buffer));
  EXPECT_EQ(std::tuple(copy.kind, copy.size, copy.rank, copy.plane_count, copy.format),
            std::tuple(TENSORHEAP_RECORD, made.size(), 0U, 0U, nullptr));
  ok(tensorheap_allocate(client, &copy, nullptr, same.out()));
  ok(tensorheap_buffer_share(same, nullptr, token.out()));
  EXPECT_EQ(must(other.open(token.handle)).layout(), made.layout());
}

TEST_F(CPipeline, ALateSubscriberLearnsTheBoundsAndGetsTheRetainedFrame) {
  tensorheap_layout layout{};
  ok(tensorheap_subscribe(client, "quiet", nullptr, subscriber.out()));
  EXPECT_FALSE(tensorheap_subscriber_connected(subscriber));
  EXPECT_THAT(said(tensorheap_subscriber_layout(subscriber, &layout)), StartsWith("not_found"));

  const tensorheap_publish_options options{.struct_size = sizeof options, .retain = 1};
  ok(tensorheap_publish(client, "s", &few_bytes, &options, publisher.out()));
  send_text("old");
  send_text("new");
  ok(tensorheap_subscribe(client, "s", nullptr, subscriber.out()));
  EXPECT_TRUE(tensorheap_subscriber_connected(subscriber));
  ok(tensorheap_subscriber_layout(subscriber, &layout));
  EXPECT_EQ(layout.shape[0], TENSORHEAP_UP_TO | 8);
  EXPECT_EQ(tensorheap_publisher_layout(publisher).shape[0], layout.shape[0]);
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  EXPECT_EQ(text_of(frame), "new");
}

TEST_F(CPipeline, AGroupTakesABatchFromAPatternOfSharedStreams) {
  const tensorheap_publish_options shared{.struct_size = sizeof shared, .shared = true};
  ok(tensorheap_publish(client, "cam/0", &few_bytes, &shared, publisher.out()));
  Client other = daemon.connect();
  const Publisher second = must(other.publish("cam/0", Tensor{{UpTo{8}}}, {.shared = true}));
  const tensorheap_subscribe_options member{.struct_size = sizeof member,
                                            .policy = TENSORHEAP_LOSSLESS,
                                            .hold = 3,
                                            .group = "detector",
                                            .pattern = true};
  ok(tensorheap_subscribe(client, "cam/*", &member, subscriber.out()));
  for (const char* text : {"a", "", "ccc"}) send_text(text);

  std::array<tensorheap_frame*, 2> batch{};
  std::size_t count = 0;
  ok(tensorheap_subscriber_receive_batch(subscriber, 2, 0, long_enough, batch.data(), &count));
  ASSERT_EQ(count, 2U);
  EXPECT_EQ(text_of(batch[0]) + '|' + text_of(batch[1]), "a|");
  EXPECT_STREQ(tensorheap_frame_stream(batch[1]), "cam/0");
  ok(tensorheap_subscriber_try_receive_more(subscriber, frame.out()));
  EXPECT_EQ(text_of(frame), "ccc");
  EXPECT_TRUE(tensorheap_subscriber_at_hold_limit(subscriber));
  tensorheap_frame* beyond = nullptr;
  ok(tensorheap_subscriber_try_receive_more(subscriber, &beyond));
  EXPECT_TRUE(beyond == nullptr && tensorheap_subscriber_batch_is_over(subscriber));
  EXPECT_THAT(said(tensorheap_publisher_finish_within(publisher, 0)), StartsWith("timeout"));

  for (tensorheap_frame* one : batch) tensorheap_frame_free(one);
  frame.out();
  ok(tensorheap_publisher_finish_within(publisher, long_enough));
  EXPECT_THAT(said(tensorheap_subscriber_receive_batch(subscriber, 2, 0, 0, batch.data(), &count)),
              StartsWith("timeout"));
  EXPECT_EQ(count, 0U);
}

TEST_F(CPipeline, ACauseHandsOnTheOriginThatWasSet) {
  ok(tensorheap_publish(client, "s", &few_bytes, nullptr, publisher.out()));
  ok(tensorheap_subscribe(client, "s", nullptr, subscriber.out()));
  const tensorheap_origin given{"camera", 3, 4};
  tensorheap_send_options options{.struct_size = sizeof options, .origin = &given};
  send_text("first", &options);
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  options = {.struct_size = sizeof options, .cause = frame};
  send_text("second", &options);
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  tensorheap_origin origin{};
  ok(tensorheap_frame_origin(frame, &origin));
  EXPECT_EQ(std::tuple(std::string(origin.stream), origin.epoch, origin.sequence),
            std::tuple("camera", 3U, 4U));
}

TEST_F(CPipeline, ACallWithAFrameIsAnsweredByAnotherThread) {
  open_service();
  open_stream();
  send();
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  const std::jthread worker([&] {
    std::size_t count = 0;
    ok(tensorheap_service_receive_batch(service, 1, 0, long_enough, request.out(), &count));
    EXPECT_EQ(tensorheap_frame_used(request), page.size);
    const tensorheap_array array{"yes", 3};
    ok(tensorheap_request_reply(&request.handle, &array, 1, nullptr, long_enough));
    EXPECT_EQ(request.handle, nullptr);
  });
  Own<tensorheap_frame, tensorheap_frame_free> reply;
  ok(tensorheap_caller_call(caller, {.frame = frame}, nullptr, long_enough, reply.out()));
  EXPECT_EQ(text_of(reply), "yes");
  EXPECT_EQ(tensorheap_caller_workers(caller), 1U);
}

TEST_F(CPipeline, APendingCallCanBePolled) {
  const tensorheap_caller_options single{.struct_size = sizeof single, .in_flight = 1};
  open_service(&single);
  pollfd ended{.events = POLLIN};
  ok(tensorheap_caller_fd(caller, &ended.fd));
  submit();
  tensorheap_pending_call* second = nullptr;
  ok(tensorheap_caller_try_submit(caller, {.buffer = buffer}, nullptr, &second));
  ok(tensorheap_pending_call_try_result(pending, frame.out()));
  EXPECT_EQ(std::tuple(second, frame.handle), std::tuple(nullptr, nullptr));

  ok(tensorheap_request_acquire_reply(request, long_enough, outgoing.out()));
  request.out();
  ok(tensorheap_outgoing_send(&outgoing.handle, nullptr, nullptr));
  while (!tensorheap_pending_call_done(pending) && poll(&ended, 1, 30000) == 1) {
    ok(tensorheap_caller_poll(caller));
  }
  ok(tensorheap_pending_call_try_result(pending, frame.out()));
  EXPECT_EQ(tensorheap_frame_used(frame), tensorheap_service_reply_layout(service).size);
}

TEST_F(CPipeline, ARequestThatIsFailedOrFreedFailsItsCall) {
  open_service();
  submit();
  const tensorheap_array too_long{"far too long", 12};
  EXPECT_NE(said(tensorheap_request_reply(&request.handle, &too_long, 1, nullptr, 0)), "ok");
  ok(tensorheap_request_fail(&request.handle, "too dark"));
  EXPECT_THAT(said(tensorheap_pending_call_result(pending, long_enough, frame.out())),
              ::testing::AllOf(StartsWith("request_failed"), HasSubstr("too dark")));
  submit();
  request.out();
  EXPECT_THAT(said(tensorheap_pending_call_result(pending, long_enough, frame.out())),
              StartsWith("request_failed"));
}

TEST_F(CPipeline, ServeOptionsReachTheCaller) {
  const tensorheap_serve_options options{.struct_size = sizeof options, .request = &few_bytes};
  ok(tensorheap_serve(client, "picky", &page, &options, service.out()));
  ok(tensorheap_open_caller(client, "picky", nullptr, caller.out()));
  ok(tensorheap_allocate(client, &page, nullptr, buffer.out()));
  EXPECT_THAT(
      said(tensorheap_caller_call(caller, {.buffer = buffer}, nullptr, long_enough, frame.out())),
      StartsWith("layout_mismatch"));
}

TEST_F(CPipeline, BadArgumentsAreErrorsThatNameThem) {
  const auto publish = [&](const tensorheap_layout& layout) {
    return said(tensorheap_publish(client, "bad", &layout, nullptr, publisher.out()));
  };
  const std::array<tensorheap_field, 2> bad{{{nullptr, page}, {"inner", result}}};
  EXPECT_THAT(publish({.kind = TENSORHEAP_RECORD}), HasSubstr("tensorheap_record()"));
  EXPECT_THAT(publish(tensorheap_record(nullptr, 2)), HasSubstr("no fields"));
  EXPECT_THAT(publish(tensorheap_record(bad.data(), 33)), HasSubstr("33 fields"));
  EXPECT_THAT(publish(tensorheap_record(bad.data(), 1)), HasSubstr("`field.name` is NULL"));
  EXPECT_THAT(publish(tensorheap_record(&bad[1], 1)), HasSubstr("do not nest"));

  open_stream();
  const auto send_array = [&](const tensorheap_array& array, std::size_t count = 1) {
    return said(tensorheap_publisher_send(publisher, &array, count, nullptr, 0, nullptr));
  };
  const std::uint64_t length = 1;
  EXPECT_THAT(send_array({nullptr, 1}), HasSubstr("`array.data` is NULL"));
  EXPECT_THAT(send_array({"x", 1, nullptr, 1}), HasSubstr("`shape` is NULL"));
  EXPECT_THAT(send_array({"x", 1, &length, 9}), HasSubstr("rank 9"));
  EXPECT_THAT(send_array({"x", 1}, 33), HasSubstr("33 arrays"));

  open_service();
  send();
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  EXPECT_THAT(said(tensorheap_request_fail(&frame.handle, "no")), HasSubstr("not a request"));
  EXPECT_THAT(said(tensorheap_caller_submit(caller, {}, nullptr, 0, pending.out())),
              HasSubstr("one of `frame` and `buffer`"));
  EXPECT_THAT(said(tensorheap_caller_submit(caller, {frame, buffer}, nullptr, 0, pending.out())),
              HasSubstr("one of `frame` and `buffer`"));
}

}  // namespace
}  // namespace tensorheap::testing
