#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <set>

#include <thread>

#include "c_fixture.hpp"

namespace tensorheap::testing {
namespace {

TEST_F(CApi, ATensorKeepsItsLayoutAndBytesOnTheWayToCpp) {
  const std::array scales{0.5F, 0.25F};
  const std::array<std::int64_t, 2> zero_points{-1, 3};
  const tensorheap_layout layout{.kind = TENSORHEAP_TENSOR,
                                 .dtype = TENSORHEAP_INT16,
                                 .rank = 2,
                                 .shape = {5, 2},
                                 .scales = scales.data(),
                                 .zero_points = zero_points.data(),
                                 .scale_count = 2,
                                 .quantization_axis = 1};
  const tensorheap_allocate_options options{sizeof options, "weights"};
  ok(tensorheap_allocate(client, &layout, &options, buffer.out()));
  ok(tensorheap_buffer_set_used(buffer, 8));
  const tensorheap_share_options writable{sizeof writable, true};
  ok(tensorheap_buffer_share(buffer, &writable, token.out()));

  Client other = daemon.connect();
  Buffer opened = must(other.open(token.handle));
  EXPECT_EQ(opened.layout(), Layout(Tensor{{5, 2}, DType::int16, {4, 2}, {{.5, .25}, {-1, 3}, 1}}));
  EXPECT_EQ(opened.used(), tensorheap_buffer_used(buffer));
  must(opened.write()).data()[0] = std::byte{9};
  ok(tensorheap_buffer_read(buffer, view.out()));
  EXPECT_EQ(first_byte(), 9);
  EXPECT_EQ(tensorheap_view_mutable_data(view), nullptr);

  const tensorheap_memory* memory = tensorheap_buffer_memory(buffer);
  const tensorheap_layout back = tensorheap_memory_layout(memory);
  EXPECT_EQ(std::tuple(back.size, back.strides[0], back.scales[1], back.zero_points[1]),
            std::tuple(20U, 4U, 0.25F, 3));
  EXPECT_EQ(tensorheap_memory_id(memory), opened.id());
  EXPECT_STREQ(tensorheap_memory_name(memory), "weights");
  EXPECT_STREQ(tensorheap_memory_heap(memory), "host");
  EXPECT_EQ(tensorheap_memory_traits(memory).kind, TENSORHEAP_MEMFD);
  EXPECT_GE(tensorheap_memory_capacity(memory), tensorheap_memory_size(memory) + 64);
}

TEST_F(CApi, NeedsShapeAnImagesPlanes) {
  const tensorheap_layout layout{
      .kind = TENSORHEAP_IMAGE, .format = "nv12", .width = 300, .height = 200};
  const std::array<const char*, 2> heaps{"host", nullptr};
  const tensorheap_needs needs{
      .struct_size = sizeof needs, .heaps = heaps.data(), .stride_alignment = 64};
  const tensorheap_allocate_options options{.struct_size = sizeof options, .needs = &needs};
  ok(tensorheap_allocate(client, &layout, &options, buffer.out()));
  ok(tensorheap_buffer_write(buffer, view.out()));
  const tensorheap_plane chroma = tensorheap_view_plane(view, 1);
  EXPECT_EQ(std::tuple(chroma.stride, chroma.rows, chroma.columns, chroma.channels),
            std::tuple(320U, 100U, 150U, 2U));
  EXPECT_EQ(chroma.data, static_cast<const char*>(tensorheap_view_data(view)) + 320 * 200);
  EXPECT_EQ(tensorheap_view_plane(view, 2).data, nullptr);
  EXPECT_STREQ(tensorheap_memory_layout(tensorheap_buffer_memory(buffer)).format, "NV12");
}

TEST_F(CApi, AnImportedFdIsTheSameMemory) {
  const UniqueFd memfd(memfd_create("mine", MFD_ALLOW_SEALING));
  ASSERT_EQ(pwrite(memfd.get(), "x", 1, 4095), 1);
  ASSERT_EQ(fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  const int fd = memfd.get();
  ok(tensorheap_import(client, &fd, 1, &page, nullptr, buffer.out()));
  void* mapped = nullptr;
  int located = -1;
  std::uint64_t offset = 0;
  char byte = 0;
  ok(tensorheap_memory_map(tensorheap_buffer_memory(buffer), &mapped));
  ok(tensorheap_memory_fd(tensorheap_buffer_memory(buffer), 4095, &located, &offset));
  ASSERT_EQ(pread(located, &byte, 1, static_cast<off_t>(offset)), 1);
  EXPECT_EQ(byte, 'x');
  EXPECT_EQ(static_cast<char*>(mapped)[4095], 'x');
}

TEST_F(CApi, AKeptBufferStaysUntilItIsRemoved) {
  ok(tensorheap_keep(client, "weights", &page, nullptr, TENSORHEAP_FOREVER, buffer.out()));
  EXPECT_TRUE(tensorheap_buffer_created(buffer));
  ok(tensorheap_buffer_commit(buffer, true));
  ok(tensorheap_release_all(client));
  EXPECT_THAT(said(tensorheap_buffer_read(buffer, view.out())), StartsWith("closed"));
  ok(tensorheap_open_kept(client, "weights", 0, same.out()));
  EXPECT_THAT(said(tensorheap_buffer_write(same, view.out())), StartsWith("read_only"));
  ok(tensorheap_remove(client, "weights"));
  EXPECT_THAT(said(tensorheap_open_kept(client, "weights", 0, same.out())),
              StartsWith("not_found"));
}

TEST_F(CApi, AFrameCarriesWhatWasSentAndCanBeForwarded) {
  open_stream();
  const std::uint64_t used = 10;
  const std::int64_t timestamp = 0;
  const tensorheap_send_options options{sizeof options, &used, &timestamp, nullptr, "hello", 5};
  send(&options);
  EXPECT_EQ(outgoing.handle, nullptr);
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  EXPECT_EQ(std::tuple(tensorheap_frame_sequence(frame), tensorheap_frame_timestamp(frame),
                       tensorheap_frame_used(frame), tensorheap_frame_fence(frame)),
            std::tuple(0U, 0, 10U, -1));
  EXPECT_EQ(std::string(static_cast<const char*>(tensorheap_frame_metadata(frame)),
                        tensorheap_frame_metadata_size(frame)),
            "hello");

  Client other = daemon.connect();
  Subscriber last = must(other.subscribe("onward"));
  Own<tensorheap_publisher, tensorheap_publisher_free> onward;
  const tensorheap_publish_options forwarding{.struct_size = sizeof forwarding,
                                              .forward_only = true};
  ok(tensorheap_publish(client, "onward", &page, &forwarding, onward.out()));
  const std::string id = tensorheap_memory_id(tensorheap_frame_memory(frame));
  ok(tensorheap_publisher_forward(onward, &frame.handle, nullptr, long_enough, nullptr));
  EXPECT_EQ(frame.handle, nullptr);
  EXPECT_EQ(must(last.receive(Timeout(long_enough))).id(), id);
}

TEST_F(CApi, AStreamCanBePolledDropsAndEnds) {
  const tensorheap_subscribe_options options{.struct_size = sizeof options, .depth = 1};
  open_stream(&options);
  pollfd readable{.events = POLLIN};
  ok(tensorheap_subscriber_fd(subscriber, &readable.fd));
  ok(tensorheap_subscriber_try_receive(subscriber, frame.out()));
  EXPECT_EQ(frame.handle, nullptr);
  EXPECT_THAT(said(tensorheap_subscriber_receive(subscriber, 0, frame.out())),
              StartsWith("timeout"));
  ok(tensorheap_publisher_wait_for_subscribers(publisher, 1, long_enough));
  EXPECT_EQ(tensorheap_publisher_subscribers(publisher), 1U);
  send();
  send();
  tensorheap_publisher_finish(publisher);
  ASSERT_EQ(poll(&readable, 1, 30000), 1);
  ok(tensorheap_subscriber_try_receive(subscriber, frame.out()));
  EXPECT_EQ(tensorheap_frame_sequence(frame), 1U);
  EXPECT_EQ(tensorheap_subscriber_dropped(subscriber), 1U);
  EXPECT_THAT(said(tensorheap_subscriber_receive(subscriber, long_enough, frame.out())),
              StartsWith("end_of_stream"));
}

TEST_F(CApi, SkippedFramesCountAsDroppedOnlyIfAsked) {
  open_stream();
  tensorheap_publisher_count_skipped(publisher, 5, false);
  tensorheap_publisher_count_skipped(publisher, 2, true);
  send();
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  EXPECT_EQ(tensorheap_subscriber_dropped(subscriber), 2U);
}

TEST_F(CApi, AFailedSendKeepsTheFrame) {
  open_stream();
  const std::array<char, 257> metadata{};
  const tensorheap_send_options options{
      .struct_size = sizeof options, .metadata = metadata.data(), .metadata_size = metadata.size()};
  ok(tensorheap_publisher_try_acquire(publisher, outgoing.out()));
  EXPECT_THAT(said(tensorheap_outgoing_send(&outgoing.handle, &options, nullptr)),
              HasSubstr("256"));
  ok(tensorheap_outgoing_send(&outgoing.handle, nullptr, nullptr));
  EXPECT_THAT(said(tensorheap_outgoing_send(&outgoing.handle, nullptr, nullptr)),
              HasSubstr("NULL"));
}

TEST_F(CApi, HandlesCanBeFreedInAnyOrder) {
  open_stream();
  send();
  ok(tensorheap_publisher_acquire(publisher, long_enough, outgoing.out()));
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  ok(tensorheap_frame_read(frame, 0, view.out()));
  client.out();
  publisher.out();
  subscriber.out();
  outgoing.out();
  frame.out();
  EXPECT_EQ(first_byte(), 7);
}

TEST_F(CApi, AWaitEndsByCloseOrByTheCallback) {
  open_stream();
  {
    const std::jthread closer([&] { tensorheap_subscriber_close(subscriber); });
    EXPECT_THAT(said(tensorheap_subscriber_receive(subscriber, TENSORHEAP_FOREVER, frame.out())),
                StartsWith("closed"));
  }
  bool patient = true;
  const tensorheap_client_options options{
      .struct_size = sizeof options,
      .dir = daemon.dir().c_str(),
      .keep_waiting = [](void* context) { return *static_cast<bool*>(context); },
      .context = &patient};
  ok(tensorheap_connect(&options, client.out()));
  ok(tensorheap_subscribe(client, "quiet", nullptr, subscriber.out()));
  patient = false;
  EXPECT_THAT(said(tensorheap_subscriber_receive(subscriber, TENSORHEAP_FOREVER, frame.out())),
              StartsWith("interrupted"));
  client.out();
}

TEST_F(CApi, BadArgumentsAreErrorsThatNameThem) {
  const auto allocate = [&](const tensorheap_layout& layout,
                            const tensorheap_allocate_options* options = nullptr) {
    return said(tensorheap_allocate(client, &layout, options, buffer.out()));
  };
  EXPECT_THAT(said(tensorheap_allocate(nullptr, &page, nullptr, buffer.out())),
              HasSubstr("`client` is NULL"));
  EXPECT_THAT(said(tensorheap_allocate(client, &page, nullptr, nullptr)), HasSubstr("`out`"));
  EXPECT_THAT(said(tensorheap_open(client, nullptr, buffer.out())), HasSubstr("`token`"));
  EXPECT_THAT(said(tensorheap_open(client, "nonsense", buffer.out())), StartsWith("unknown_token"));
  EXPECT_THAT(allocate({.kind = 9}), HasSubstr("`kind` is 9"));
  EXPECT_THAT(allocate({.kind = TENSORHEAP_TENSOR, .rank = 9}), HasSubstr("rank 9"));
  EXPECT_THAT(allocate({.kind = TENSORHEAP_TENSOR, .scale_count = 1}), HasSubstr("scales"));
  EXPECT_THAT(allocate({.kind = TENSORHEAP_IMAGE}), HasSubstr("format"));
  EXPECT_THAT(allocate({.kind = TENSORHEAP_IMAGE, .format = "NV12", .plane_count = 5}),
              HasSubstr("5 planes"));
  const tensorheap_allocate_options unsized{};
  EXPECT_THAT(allocate(page, &unsized), HasSubstr("sizeof(tensorheap_allocate_options)"));
  const tensorheap_subscribe_options odd{.struct_size = sizeof odd, .policy = 2};
  EXPECT_THAT(said(tensorheap_subscribe(client, "s", &odd, subscriber.out())),
              HasSubstr("`policy` is 2"));
  EXPECT_EQ(buffer.handle, nullptr);
}

TEST_F(CApi, OptionsFromOlderAndNewerHeadersWork) {
  tensorheap_allocate_options older{offsetof(tensorheap_allocate_options, needs), "old"};
  older.needs = reinterpret_cast<const tensorheap_needs*>(&page);  // Past its end, so never read.
  ok(tensorheap_allocate(client, &page, &older, buffer.out()));
  struct {
    tensorheap_allocate_options known{sizeof known + 8};
    std::uint64_t added = 0;
  } newer;
  ok(tensorheap_allocate(client, &page, &newer.known, buffer.out()));
  newer.added = 1;
  EXPECT_THAT(said(tensorheap_allocate(client, &page, &newer.known, buffer.out())),
              StartsWith("unsupported"));
}

TEST_F(CApi, OptionsOfTheFirstReleaseSetNothingByTheirPaddingOrWhatFollowsThem) {
  tensorheap_publish_options publish;
  std::memset(&publish, 0xff, sizeof publish);
  publish.struct_size = offsetof(tensorheap_publish_options, retain);
  std::tie(publish.needs, publish.hold, publish.lossless, publish.wait, publish.forward_only,
           publish.pool) = std::tuple(nullptr, 0, 0, 0, false, nullptr);
  ok(tensorheap_publish(client, "s", &page, &publish, publisher.out()));
  const tensorheap_subscribe_options subscribe{
      .struct_size = offsetof(tensorheap_subscribe_options, group), .pattern = true};
  ok(tensorheap_subscribe(client, "*", &subscribe, subscriber.out()));
  EXPECT_EQ(tensorheap_publisher_subscribers(publisher), 0U);
  EXPECT_EQ(code_of(daemon.connect().publish("s", Blob{4096}, {.shared = true})),
            Code::already_published);
}

TEST(CStructs, ThoseWithoutASizeAreAsInTheFirstRelease) {
  EXPECT_EQ(sizeof(tensorheap_layout), 272U);
  EXPECT_EQ(sizeof(tensorheap_plane), 40U);
  EXPECT_EQ(sizeof(tensorheap_traits), 8U);
}

TEST(CGetters, GiveNothingForNull) {
  EXPECT_STREQ(tensorheap_memory_id(tensorheap_buffer_memory(nullptr)), "");
  EXPECT_EQ(tensorheap_memory_layout(nullptr).size, 0U);
  EXPECT_EQ(tensorheap_buffer_used(nullptr), 0U);
  EXPECT_EQ(tensorheap_frame_metadata_size(nullptr), 0U);
  EXPECT_EQ(tensorheap_frame_fence(nullptr), -1);
  EXPECT_STREQ(tensorheap_frame_stream(nullptr), "");
  EXPECT_FALSE(tensorheap_frame_redelivered(nullptr));
  EXPECT_EQ(tensorheap_layout_field(nullptr, 0).name, nullptr);
  EXPECT_EQ(tensorheap_memory_bounds(nullptr).size, 0U);
  EXPECT_EQ(tensorheap_view_data(nullptr), nullptr);
  EXPECT_EQ(tensorheap_error_code(nullptr), TENSORHEAP_OK);
  EXPECT_EQ(tensorheap_version(), version());
}

TEST_F(CApi, AnAttachmentIsMadeOnceForEachBufferAndDestroyedWithIt) {
  struct Driver {
    std::set<std::string> registered;
    int status = 0;
    std::size_t made = 0;
    std::size_t destroyed = 0;
  } driver;
  const tensorheap_attachment_type type{
      [](const tensorheap_memory* memory, void* context, void** out) {
        auto& self = *static_cast<Driver*>(*out = context);
        self.registered.insert(tensorheap_memory_id(memory));
        self.made += self.status == 0 ? 1 : 0;
        return self.status;
      },
      [](void* /*attachment*/, void* context) { ++static_cast<Driver*>(context)->destroyed; },
      &driver};
  open_stream();
  for (int round = 0; round < 50; ++round) {
    send();
    ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
    void* found = nullptr;
    driver.status = round == 0 ? -42 : 0;
    EXPECT_THAT(
        said(tensorheap_memory_attachment(tensorheap_frame_memory(frame), &type, &type, &found)),
        HasSubstr(round == 0 ? "-42" : "ok"));
    EXPECT_EQ(found, round == 0 ? nullptr : &driver);
  }
  EXPECT_LE(driver.made, driver.registered.size());
  EXPECT_EQ(driver.destroyed, 0);
  frame.out();
  subscriber.out();
  publisher.out();
  EXPECT_EQ(driver.destroyed, driver.made);
}

TEST_F(CApi, ALentImageKeepsItsColorAndComesBack) {
  tensorheap_layout nv12{.kind = TENSORHEAP_IMAGE, .format = "NV12", .width = 64, .height = 32};
  tensorheap_layout_set_color(&nv12, TENSORHEAP_BT709, true);
  ok(tensorheap_allocate(client, &nv12, nullptr, buffer.out()));
  ok(tensorheap_publish(client, "s", &nv12, nullptr, publisher.out()));
  ok(tensorheap_subscribe(client, "s", nullptr, subscriber.out()));
  ok(tensorheap_publisher_lend(publisher, buffer, nullptr, long_enough, nullptr));
  ok(tensorheap_subscriber_receive(subscriber, long_enough, frame.out()));
  const tensorheap_layout seen = tensorheap_memory_layout(tensorheap_frame_memory(frame));
  EXPECT_EQ(tensorheap_layout_color(&seen), TENSORHEAP_BT709);
  EXPECT_TRUE(tensorheap_layout_full_range(&seen));
  EXPECT_THAT(said(tensorheap_publisher_take_back(publisher, buffer, 0, true)),
              StartsWith("timeout"));
  frame.out();
  ok(tensorheap_publisher_take_back(publisher, buffer, long_enough, false));
}

}  // namespace
}  // namespace tensorheap::testing
