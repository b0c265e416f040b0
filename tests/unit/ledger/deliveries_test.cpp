// What the daemon sends on fd.sock, in what order, and how much of it may be unread.
#include "os/unix_socket.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using Deliveries = Scene;
using abi::Notice;

std::size_t count_fds(const std::vector<Delivered>& packets) {
  std::size_t fds = 0;
  for (const Delivered& packet : packets) fds += packet.fds.size();
  return fds;
}

TEST_F(Deliveries, ALinkHasTheLowerRevisionOfItsTwoSidesAndThatRevisionsSize) {
  const Id camera = publish(connect(), "camera", {.revision = 7});
  subscribe(connect(), "camera", {.revision = 0});
  subscribe(connect(), "camera", {.revision = 7});
  for (const std::uint32_t revision : {0, 1}) {
    const v1::Link link = known(camera).links.at(revision);
    EXPECT_EQ(link.revision(), revision);
    EXPECT_EQ(lseek(known(camera).link_fds[2 * revision].get(), 0, SEEK_END),
              abi::link_size(link.queue_capacity(), revision));
  }
}

TEST_F(Deliveries, AnIdlePublisherIsSentLinksAheadOfBuffersAndItsPageCountsTheRest) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera");
  known(camera);
  RigClient& sink = connect();
  Id last = 0;
  for (int count = 0; count < 70; ++count) last = subscribe(sink, "camera", {.hold = 1});
  EXPECT_EQ(page(source).publishers[0].subscribers, 70);
  EXPECT_EQ(page(source).publishers[0].unsent_link, link_of(last)->id());
  EXPECT_EQ(page(source).held_back, 1);

  std::vector<Id> links;
  int buffers = 0;
  for (const Delivered& packet : Rig::read(source)) {
    for (const v1::Link& link : packet.message.publisher().new_links()) links.push_back(link.id());
    buffers += packet.message.publisher().new_buffers_size();
  }
  EXPECT_EQ(std::pair(2 * links.size(), 2 * buffers), std::pair(std::size_t{120}, 64));
  for (const v1::Link& link : known(camera).links) links.push_back(link.id());
  EXPECT_TRUE(links.size() == 70 && std::ranges::is_sorted(links));
  EXPECT_EQ(page(source).publishers[0].unsent_link, 0);
  EXPECT_EQ(page(source).held_back, 0);
}

TEST_F(Deliveries, APublisherOfRevision0GetsALinkOnlyAfterItsBuffers) {
  RigClient& source = connect();
  const Id camera = publish(source, "camera", {.revision = 0});
  subscribe(connect(), "camera", {.depth = 60});
  for (const Delivered& packet : Rig::read(source)) {
    EXPECT_EQ(packet.message.publisher().new_links_size(), 0);
  }
  EXPECT_EQ(known(camera).links.size(), 1);
}

TEST_F(Deliveries, ASubscriberIsSentItsLinkBeforeThePublisherIs) {
  RigClient& both = connect();
  known(publish(both, "camera"));
  subscribe(both, "camera");
  const std::vector<Delivered> packets = Rig::read(both);
  ASSERT_EQ(packets.size(), 2);
  EXPECT_EQ(packets[0].message.subscriber().new_links_size(), 1);
  EXPECT_EQ(packets[1].message.publisher().new_links_size(), 1);
}

TEST_F(Deliveries, AJoinerCommitsWhatItAddedSixteenAtATime) {
  publish(connect(), "camera");
  RigClient& sink = connect();
  subscribe(sink, "camera", {.depth = 98});
  int commits = 0;
  for (const Delivered& packet : rig->read_all(sink)) {
    EXPECT_LE(packet.message.subscriber().commit_size(), 16);
    commits += packet.message.subscriber().commit_size();
  }
  EXPECT_EQ(commits, 100);
}

TEST_F(Deliveries, ALatestSubscriberIsSentEachNewLinkUnaskedUnlessItIsOfRevision0) {
  RigClient& source = connect();
  RigClient& sink = connect();
  RigClient& old_sink = connect();
  const Id first = publish(source, "camera");
  known(subscribe(sink, "camera"));
  known(subscribe(old_sink, "camera", {.revision = 0}));
  notify(source, Notice::close, first);
  publish(source, "camera");
  EXPECT_EQ(count_fds(Rig::read(sink)), 2);
  EXPECT_EQ(count_fds(Rig::read(old_sink)), 0);
  EXPECT_EQ(page(old_sink).held_back, 1);
}

TEST_F(Deliveries, ALinkThatWasSleptThroughIsClaimedAndEmptiedButAClaimedOneIsLeft) {
  RigClient& source = connect();
  const Id first = publish(source, "camera");
  const std::array subscribers = {subscribe(connect(), "camera"), subscribe(connect(), "camera")};
  const UniqueFd memory = create_memfd("frame", 1).value();
  const int fd = memory.get();
  for (const std::size_t index : {0, 1}) {
    ASSERT_TRUE(send_packet(known(first).link_fds[2 * index + 1].get(), "mail", {&fd, 1}).value());
    link_of(subscribers[index])->shared().sent = 7;
    link_of(subscribers[index])->shared().skipped = -2;
  }
  link_of(subscribers[1])->shared().claim = abi::claimed_by_subscriber;
  notify(source, Notice::close, first);
  ASSERT_TRUE(rig->restart());
  publish(source, "camera");

  const Known& asleep = known(subscribers[0]);
  EXPECT_EQ(Mapping::of_control(asleep.link_fds[0].get(), 4096)->as<abi::Link>()->claim,
            abi::claimed_by_daemon);
  EXPECT_EQ(receive_packet(asleep.link_fds[1].get(), 64).error().code, Code::closed);
  EXPECT_EQ(asleep.skipped_frames, 5);
  const Known& awake = known(subscribers[1]);
  EXPECT_EQ(receive_packet(awake.link_fds[1].get(), 64).value()->fds.size(), 1);
  EXPECT_EQ(awake.skipped_frames, 0);
}

TEST_F(Deliveries, OnceALinkIsClaimedItsPublisherSeesTheSubscriberHangUp) {
  const Id camera = publish(connect(), "camera");
  const Id input = subscribe(connect(), "camera");
  link_of(input)->shared().claim = abi::claimed_by_subscriber;
  known(input).link_fds.clear();
  const int socket = known(camera).link_fds[1].get();
  EXPECT_TRUE(rig->run_until([&] { return hung_up(socket); }));
}

TEST_F(Deliveries, StoppedClientsLeaveAboutAQuarterOf1024UnreadAndStarveNobody) {
  daemon_uid = alice;
  start();
  std::vector<RigClient*> stopped;
  RigClient& sink = connect();
  for (int count = 0; count < 12; ++count) {
    publish(*stopped.emplace_back(&connect()), concat("stopped ", count));
    known(subscribe(sink, concat("stopped ", count), {.depth = 30}));
  }
  RigClient& healthy = connect();
  const Id camera = publish(healthy, "camera", {.hold = 40});
  allocate(healthy);
  EXPECT_EQ(known(camera).buffers.size(), 40);
  std::size_t unread = 0;
  for (const RigClient* client : stopped) unread += count_fds(Rig::read(*client));
  // Each can always be sent one link and one buffer.
  EXPECT_LE(unread, 256 + 4 * stopped.size());
  EXPECT_GT(unread, 128);
}

}  // namespace
}  // namespace tensorheap::testing
