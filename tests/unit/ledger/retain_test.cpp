// Retained frames: their buffers, their socket, and a publisher that has finished.
#include <sys/socket.h>
#include <sys/stat.h>

#include "ledger/buffers.hpp"
#include "os/unix_socket.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

ino_t inode_of(const UniqueFd& fd) {
  struct stat status{};
  return fstat(fd.get(), &status) == 0 ? status.st_ino : 0;
}

class Retaining : public Scene {
 protected:
  void SetUp() override {
    start();
    source = &connect();
  }

  void offer_socket(Id publisher, int socket) {
    v1::Note note;
    note.set_retained_by(publisher);
    ASSERT_TRUE(send_packet(source->socket.get(), note.SerializeAsString(), {&socket, 1}).value());
    rig->settle();
  }

  /// A publisher of "map" that has sent one frame, in `memory`.
  Id publish_map(std::size_t fds = 1) {
    const Id publisher = publish(*source, "map", {.retain = 2});
    const Id first = known(publisher).buffers.at(0);
    v1::Retained retained;
    *retained.add_frames()->mutable_buffer()->mutable_buffer() =
        daemon::describe(ledger(), ledger().buffer(first));
    packet = retained.SerializeAsString();
    auto [kept, writer] = packet_pair().value();
    EXPECT_TRUE(send_packet(writer.get(), packet, std::vector(fds, memory.get())).value());
    offer_socket(publisher, kept.get());
    return publisher;
  }

  std::uint32_t status_at(Id subscriber) {
    return Mapping::of_control(known(subscriber).link_fds.at(0).get(), sizeof(abi::Link))
        ->as<abi::Link>()
        ->publisher_status;
  }

  RigClient* source = nullptr;
  const UniqueFd memory = create_memfd("frame", 1).value();
  std::string packet;
};

TEST_F(Retaining, EachFrameCostsABufferInEveryPoolThatItCouldComeFrom) {
  const Id camera = publish(*source, "camera", {.retain = 1});
  EXPECT_EQ(pool_size(camera), 3);
  RigClient& stage = connect();
  const Id input = subscribe(stage, "camera");
  const Id output = publish(stage, "boxes", {.forward_only = true, .retain = 3});
  ASSERT_TRUE(forward(stage, input, output));
  EXPECT_EQ(pool_size(camera), 3 + 6 + 3);
  EXPECT_EQ(charged(stage), 6 + 3);
  EXPECT_EQ(terms(input)->forwarded(), 3);
  notify(stage, Notice::close, output);
  EXPECT_EQ(pool_size(camera), 3 + 6);
}

TEST_F(Retaining, HasALimitAndAGivenPoolMustHaveRoom) {
  EXPECT_THAT(try_publish(*source, "map", {.retain = 9}),
              is_refused(Code::invalid_argument, "0 to 8"));
  const std::vector<Id> pool = allocate_pool(*source, 4);
  EXPECT_THAT(try_publish(*source, "map", {.pool = pool, .retain = 4}),
              is_refused(Code::invalid_argument, "Retain fewer"));
  publish(*source, "map", {.pool = pool, .retain = 2});
  EXPECT_THAT(try_subscribe(connect(), "map"), is_refused(Code::exhausted, "that it retains"));
  EXPECT_TRUE(try_subscribe(connect(), "map", {.hold = 1}));
}

TEST_F(Retaining, EachLateSubscriberGetsThePacketWithItsLinkEvenAfterARestart) {
  const Id early = subscribe(connect(), "map");
  const Id map = publish_map();
  ASSERT_TRUE(rig->restart());
  EXPECT_FALSE(known(early).links.at(0).starts_with_retained());
  for (int count = 0; count < 2; ++count) {
    const Known& late = known(subscribe(connect(), "map", {.depth = 1}));
    EXPECT_TRUE(late.links.at(0).starts_with_retained());
    EXPECT_TRUE(known(map).links.back().starts_with_retained());
    EXPECT_GT(late.links[0].queue_capacity(), 2 + 2);
    EXPECT_EQ(late.links[0].retained(), packet);
    EXPECT_EQ(inode_of(late.retained_fds.at(0)), inode_of(memory));
  }
}

TEST_F(Retaining, AGroupGetsThemOnceAndAnOldSubscriberNever) {
  publish_map();
  EXPECT_EQ(known(subscribe(connect(), "map", {.group = "g"})).retained_fds.size(), 1);
  for (const Subscribing& how : {Subscribing{.group = "g"}, Subscribing{.revision = 0}}) {
    const v1::Link link = known(subscribe(connect(), "map", how)).links.at(0);
    EXPECT_TRUE(!link.starts_with_retained() && link.retained().empty());
  }
}

TEST_F(Retaining, APacketIsLeftOutIfItHasTooManyFdsOrDoesNotMeetTheNeeds) {
  const Id crowded = publish_map(41);
  EXPECT_EQ(known(subscribe(connect(), "map")).links.at(0).retained(), "");
  notify(*source, Notice::close, crowded);
  publish_map();
  const Id needy = subscribe(connect(), "map", {.size_alignment = 1 << 20});
  EXPECT_EQ(known(needy).links.at(0).retained(), "");
}

TEST_F(Retaining, OnlyOneEndOfAPacketPairIsKept) {
  const Id map = publish(*source, "map", {.retain = 1});
  const Id plain = publish(*source, "plain");
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
  const std::array stream = {UniqueFd(ends[0]), UniqueFd(ends[1])};
  const auto pair = packet_pair().value();
  offer_socket(map, memory.get());
  offer_socket(map, stream[0].get());
  offer_socket(plain, pair.first.get());
  EXPECT_FALSE(ledger().endpoint(map).retained || ledger().endpoint(plain).retained);
  offer_socket(map, pair.first.get());
  offer_socket(map, pair.second.get());
  EXPECT_EQ(inode_of(ledger().endpoint(map).retained), inode_of(pair.first));
}

TEST_F(Retaining, AFinishedPublisherServesLateSubscribersAndIsSentNothing) {
  const Id map = publish_map();
  RigClient& first = connect();
  const Id early = subscribe(first, "map");
  known(map);
  notify(*source, Notice::finished_retaining, map);
  EXPECT_EQ(status_at(early), abi::finished);
  kill(first);
  EXPECT_EQ(charged(*source), 2 + 2 + 6) << "it still has them all";
  ASSERT_TRUE(rig->restart());

  RigClient& sink = connect();
  const Id late = subscribe(sink, "map", {.depth = 30});
  const Id old = subscribe(sink, "map", {.revision = 0});
  EXPECT_EQ(known(late).links.at(0).retained(), packet);
  EXPECT_TRUE(status_at(late) == abi::finished && status_at(old) == abi::finished);
  EXPECT_TRUE(hung_up(known(old).link_fds.at(1).get()));
  EXPECT_EQ(charged(sink), 0);
  EXPECT_TRUE(Rig::read(*source).empty() && page(*source).held_back == 0);
  EXPECT_THAT(try_subscribe(sink, "map", {.size_alignment = 1 << 20}),
              is_refused(Code::conflict, "has finished"));
  EXPECT_THAT(try_publish(connect(), "map"), is_refused(Code::already_published, "map"));

  notify(*source, Notice::finish, map);
  EXPECT_EQ(known(late).links.size(), 1);
  EXPECT_TRUE(ledger().buffers().empty());
}

}  // namespace
}  // namespace tensorheap::testing
