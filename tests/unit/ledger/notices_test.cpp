// What clients say without waiting for an answer.
#include "os/unix_socket.hpp"
#include "unit/ledger/scene.hpp"

namespace tensorheap::testing {
namespace {

using Notices = Scene;
using abi::Notice;
using abi::pack_notice;

std::string allocate_note(RigClient& client, const std::string& name = {}) {
  v1::AllocateRequest request;
  request.mutable_caller()->set_request_id(++client.last_request);
  request.mutable_layout()->mutable_blob()->set_size(1);
  request.set_name(name);
  v1::Note note;
  note.set_allocate(request.SerializeAsString());
  return note.SerializeAsString();
}

TEST_F(Notices, TheRingIsReadAfterAnyNoteAndAtStartUp) {
  RigClient& client = connect();
  const std::vector<Id> buffers = allocate_pool(client, 2);
  rig->append_notice(client, pack_notice(Notice::release, buffers[0]));
  rig->note(client, {});
  EXPECT_EQ(charged(client), 1);
  rig->append_notice(client, pack_notice(Notice::release, buffers[1]));
  page(client).daemon_revision = 0;
  ASSERT_TRUE(rig->restart());
  EXPECT_EQ(charged(client), 0);
  EXPECT_EQ(ledger().client(client.id).notices->read, 2);
  EXPECT_EQ(page(client).daemon_revision, abi::revision);
}

TEST_F(Notices, TheRingIsReadBeforeAnAllocateNote) {
  limit_heap(1);
  RigClient& client = connect();
  rig->append_notice(client, pack_notice(Notice::release, allocate(client)));
  ASSERT_TRUE(send_packet(client.socket.get(), allocate_note(client)).value());
  rig->take_turn();
  EXPECT_EQ(Rig::read(client).at(0).fds.size(), 1);
}

TEST_F(Notices, ARingWithImpossibleCountsIsSkippedAndThenWorksAgain) {
  RigClient& client = connect();
  const Id buffer = allocate(client);
  rig->append_notice(client, pack_notice(Notice::release, buffer));
  ledger().client(client.id).notices->written += abi::notice_capacity;
  rig->note(client, {});
  EXPECT_EQ(charged(client), 1);
  rig->append_notice(client, pack_notice(Notice(200), buffer));
  rig->append_notice(client, pack_notice(Notice::release, buffer));
  rig->note(client, {});
  EXPECT_EQ(charged(client), 0);
}

TEST_F(Notices, APageWithoutARingIsTakenBack) {
  RigClient& client = connect();
  const Id buffer = allocate(client);
  rig->stored().at(daemon::fd_name({client.id, daemon::FdKey::shared})) =
      create_memfd("short", sizeof(abi::ClientPage)).value();
  ASSERT_TRUE(rig->restart());
  EXPECT_EQ(page(client).daemon_revision, abi::revision);
  notify(client, Notice::release, buffer);
  EXPECT_EQ(charged(client), 0);
}

TEST_F(Notices, FinishReachesASubscriberWhoseLinkNeitherSideWasSent) {
  RigClient& source = connect();
  RigClient& sink = connect();
  const Id camera = publish(source, "camera");
  Id last = 0;
  for (int count = 0; count < 64; ++count)
    last = subscribe(sink, "camera", {.depth = 1, .hold = 1});
  ASSERT_TRUE(link_of(last)->record.publisher_unsent() &&
              link_of(last)->record.subscriber_unsent());
  // Its last words are in the ring.
  rig->append_notice(source, pack_notice(Notice::finish, camera));
  kill(source);
  const Mapping shared = Mapping::of_control(known(last).link_fds.at(0).get(), 4096).value();
  EXPECT_EQ(shared.as<abi::Link>()->publisher_status, abi::finished);
}

TEST_F(Notices, AClientIsAnnouncedBeforeWhatItSaidFirst) {
  std::vector<v1::Event::Kind> kinds;
  rig->service().on_event = [&](const v1::Event& event) { kinds.push_back(event.kind()); };
  ledger().watched = true;
  auto [ours, theirs] = packet_pair().value();
  RigClient client;
  ASSERT_TRUE(send_packet(ours.get(), allocate_note(client)).value());
  {
    const daemon::Service::Turn turn(rig->service());
    rig->service().admit(std::move(theirs), {});
  }
  rig->take_turn();
  rig->service().on_event = {};
  EXPECT_THAT(kinds, ::testing::ElementsAre(v1::Event::CONNECTED, v1::Event::ALLOCATED));
}

/// Stands for any fault that a request can reach: the daemon stops dead in the middle of it.
class FatalHeap : public heaps::Heap {
 public:
  struct Death {};

  [[nodiscard]] const heaps::HeapInfo& info() const override { return host_->info(); }
  Result<heaps::Allocation> allocate(const heaps::Request& request) override {
    if (request.name.find("poison") != std::string::npos) throw Death();
    return host_->allocate(request);
  }

 private:
  std::unique_ptr<heaps::Heap> host_ = std::move(host_heap()[0]);
};

TEST_F(Notices, ANoteThatKillsTheDaemonIsDroppedAndTheNextIsServed) {
  make_heaps = [] {
    Heaps all;
    all.push_back(std::make_unique<FatalHeap>());
    return all;
  };
  start();
  RigClient& client = connect();
  const Id held = allocate(client);
  ASSERT_TRUE(send_packet(client.socket.get(), allocate_note(client, "poison")).value());
  ASSERT_TRUE(send_packet(client.socket.get(), allocate_note(client, "sound")).value());
  // A Turn whose constructor throws saves nothing, like a daemon that has been killed.
  EXPECT_THROW(rig->take_turn(), FatalHeap::Death);
  EXPECT_THROW(std::ignore = rig->restart(), FatalHeap::Death);
  EXPECT_THROW(std::ignore = rig->restart(), FatalHeap::Death);
  ASSERT_TRUE(rig->restart());
  rig->take_turn();
  EXPECT_TRUE(ledger().buffers().contains(held));
  EXPECT_EQ(charged(client), 2);
  EXPECT_FALSE(ledger().client(client.id).record.has_suspect());
}

}  // namespace
}  // namespace tensorheap::testing
