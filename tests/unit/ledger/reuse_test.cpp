// When a buffer that was shared returns to its creator, and who pays for it meanwhile.
#include "os/unix_socket.hpp"
#include "unit/ledger/reuse_scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

class Reuse : public ReuseScene {
 protected:
  void SetUp() override {
    ReuseScene::SetUp();
    maker = &connect_with_cache();
    reader = &connect_with_cache();
  }

  /// A buffer that both hold.
  Got shared(std::uint64_t pages = 1) {
    Got buffer = make(*maker, pages);
    token = share(*maker, buffer);
    EXPECT_TRUE(open(*reader, token).value().reply.reusable());
    return buffer;
  }
  /// And that both have left cleanly.
  Got idle(std::uint64_t pages = 1) {
    Got buffer = shared(pages);
    leave(*maker, buffer.number());
    leave(*reader, buffer.number());
    return buffer;
  }
  bool listed(const Got& buffer) { return ledger().buffers().contains(buffer.number()); }

  RigClient* maker = nullptr;
  RigClient* reader = nullptr;
  std::string token;
};

TEST_F(Reuse, ACleanBufferReturnsUnderANewIdAndItsTokensAreDead) {
  const Got first = idle();
  EXPECT_EQ(charged(*maker), 1);
  EXPECT_THAT(open(*reader, token), is_refused(Code::unknown_token, ""));
  EXPECT_THAT(open_id(*reader, first.id()), is_refused(Code::not_found, "released"));
  EXPECT_TRUE(make(*reader).reply.created());

  const Got second = make(*maker);
  EXPECT_EQ(second.id(), first.id() + ".1");
  EXPECT_TRUE(second.reply.reused() && !second.reply.created());
  const std::string fresh = share(*maker, second);
  EXPECT_NE(fresh.substr(fresh.rfind('-')), token.substr(token.rfind('-')));
  EXPECT_THAT(open(*reader, token), is_refused(Code::unknown_token, ""));
}

TEST_F(Reuse, AReleaseAloneIsNotCleanUntilItIsDeclared) {
  const Got buffer = shared();
  leave(*maker, buffer.number());
  notify(*reader, Notice::release, buffer.number());
  EXPECT_TRUE(make(*maker).reply.created());
  // Dropping an old mapping says nothing of a view.
  notify(*reader, Notice::unmapped, buffer.number());
  EXPECT_TRUE(make(*maker).reply.created());
  notify(*reader, Notice::clean, buffer.number());
  EXPECT_EQ(make(*maker).number(), buffer.number());
}

TEST_F(Reuse, AbandoningAnOpenAfterItsReleaseStrandsNothing) {
  const Got buffer = shared();
  leave(*maker, buffer.number());
  notify(*reader, Notice::release, buffer.number());
  notify(*reader, Notice::abandon, reader->last_request);
  notify(*reader, Notice::clean, buffer.number());
  EXPECT_TRUE(make(*maker).reply.reused());
}

TEST_F(Reuse, NobodyCanDeclareForAnother) {
  const Got buffer = shared();
  leave(*maker, buffer.number());
  notify(connect_with_cache(bob), Notice::spoiled, buffer.number());
  notify(*reader, Notice::release, buffer.number());
  notify(*maker, Notice::clean, buffer.number());
  EXPECT_TRUE(make(*maker).reply.created());
  notify(*reader, Notice::clean, buffer.number());
  EXPECT_TRUE(make(*maker).reply.reused());
}

TEST_F(Reuse, AnotherUserOrAClientThatDeclaresNothingRulesItOut) {
  for (RigClient* stranger : {&connect_with_cache(bob), &connect(alice)}) {
    const Got buffer = shared();
    const std::uint32_t told = page(*reader).unmap;
    EXPECT_FALSE(open(*stranger, token).value().reply.reusable());
    EXPECT_NE(page(*reader).unmap, told);
    for (RigClient* holder : {stranger, maker, reader}) {
      leave(*holder, buffer.number(), Notice::clean);
    }
    EXPECT_FALSE(listed(buffer));
    EXPECT_TRUE(has_pages(buffer.fd));
  }
}

TEST_F(Reuse, ATokenThatNobodyOpenedRulesItOut) {
  for (const bool keep : {false, true}) {
    const Got buffer = make(*maker);
    share(*maker, buffer, keep);
    leave(*maker, buffer.number());
    EXPECT_EQ(listed(buffer), keep);
    daemon::expire_tokens(ledger(), INT64_MAX);
    rig->take_turn();
    EXPECT_FALSE(listed(buffer));
    EXPECT_FALSE(has_pages(buffer.fd));
  }
}

TEST_F(Reuse, ASpoiledBufferKeepsItsPagesAndItsChargeUntilTheLastCacheUnmapsIt) {
  const Got buffer = shared();
  leave(*maker, buffer.number());
  const std::uint32_t told = page(*maker).unmap;
  kill(*reader);
  EXPECT_NE(page(*maker).unmap, told);
  EXPECT_EQ(charged(*maker), 1);
  EXPECT_TRUE(make(*maker).reply.created());
  notify(*maker, Notice::unmapped, buffer.number());
  EXPECT_FALSE(listed(buffer));
  EXPECT_TRUE(has_pages(buffer.fd));
}

TEST_F(Reuse, AnAbandonedOpenSpoils) {
  const Got buffer = shared();
  notify(*reader, Notice::abandon, reader->last_request);
  leave(*maker, buffer.number(), Notice::clean);
  EXPECT_FALSE(listed(buffer));
}

TEST_F(Reuse, ABufferOfAGivenPoolIsSpoiled) {
  const Got buffer = make(*maker);
  notify(*maker, Notice::close, publish(*maker, "a", {.hold = 1, .pool = {buffer.number()}}));
  leave(*maker, buffer.number(), Notice::clean);
  EXPECT_FALSE(listed(buffer));
}

TEST_F(Reuse, AnIdleBufferGoesWithItsCreatorThoughAnotherHasItMapped) {
  const Got buffer = idle();
  kill(*maker);
  EXPECT_FALSE(listed(buffer));
  EXPECT_FALSE(has_pages(buffer.fd));
}

TEST_F(Reuse, IdleBuffersMakeRoomWithoutAnyClientsHelp) {
  limit_heap(10);
  const Got buffer = idle(8);
  EXPECT_TRUE(try_make(connect(bob), 10));
  EXPECT_FALSE(has_pages(buffer.fd));
}

TEST_F(Reuse, AQuotaEvictsOnlyItsOwnUsersBuffers) {
  reconfigure([](daemon::Config& now) { now.per_user.bytes = 8 * page_size(); });
  const Got buffer = idle(8);
  EXPECT_THAT(try_make(connect(bob), 9), is_refused(Code::quota_exceeded, ""));
  EXPECT_TRUE(listed(buffer));
  EXPECT_TRUE(try_make(*reader, 4));
  EXPECT_FALSE(listed(buffer));
}

TEST_F(Reuse, AReturnDoesNotBreakTheCreatorsQuota) {
  reconfigure([](daemon::Config& now) { now.per_client.buffers = 1; });
  const Got buffer = shared();
  leave(*maker, buffer.number());
  make(*maker);
  leave(*reader, buffer.number());
  EXPECT_FALSE(listed(buffer));
  EXPECT_EQ(charged(*maker), 1);
}

TEST_F(Reuse, TheOldestGoWhenTheCreatorsRoomIsUsedUp) {
  page(*maker).cache_room = 10 * page_size() + 1;
  const Got oldest = idle(3);
  const Got older = idle(4);
  const Got newest = idle(5);
  EXPECT_FALSE(listed(idle(11)));
  EXPECT_THAT((std::array{listed(oldest), listed(older), listed(newest)}),
              ::testing::ElementsAre(false, true, true));
  EXPECT_EQ(page(*maker).idle_bytes, 9 * page_size());
  notify(*maker, Notice::trim_idle, 5 * page_size());
  EXPECT_TRUE(!listed(older) && listed(newest));
}

TEST_F(Reuse, ACreatorHas64IdleBuffersAtMost) {
  std::vector<Got> all;
  while (all.size() < 70) all.push_back(make(*maker));
  for (const Got& buffer : all) leave(*maker, buffer.number());
  EXPECT_EQ(charged(*maker), 64);
}

TEST_F(Reuse, ItServesOnlyARequestThatItSuitsWithLittleWaste) {
  const Got buffer = idle(18);
  v1::Needs aligned;
  aligned.set_address_alignment(1 << 21);
  v1::Needs small;
  small.set_small_pages(true);
  EXPECT_TRUE(try_make(*maker, 18, aligned).value().reply.created());
  EXPECT_TRUE(try_make(*maker, 18, small).value().reply.created());
  EXPECT_TRUE(make(*maker, 19).reply.created());
  EXPECT_TRUE(make(*maker, 15).reply.created());
  const Got next = make(*maker, 16);
  EXPECT_EQ(next.number(), buffer.number());
  EXPECT_EQ(next.reply.buffer().size(), 16 * page_size());
}

TEST_F(Reuse, OpeningByIdKeepsABufferOutOfItsCreatorsOwnCache) {
  const Got buffer = make(*maker);
  abi::Word32& word = page(*maker).cache[ledger().buffer(buffer.number()).record.cache_slot() - 1];
  word = 1;
  EXPECT_THAT(open_id(*reader, buffer.id()), is_refused(Code::not_found, "released"));
  word = 2;
  EXPECT_TRUE(open_id(*reader, buffer.id() + ".1"));
  EXPECT_EQ(word, 2 | abi::opened_by_id);
}

TEST_F(Reuse, ACallInANoteSeesWhatOthersSaidBeforeIt) {
  const Got buffer = shared();
  // The maker's socket is the first to be readable, and so is read first.
  v1::Note note;
  note.add_notices(abi::pack_notice(Notice::clean, buffer.number()));
  note.add_notices(abi::pack_notice(Notice::release, buffer.number()));
  for (const RigClient* holder : {maker, reader}) {
    ASSERT_TRUE(send_packet(holder->socket.get(), note.SerializeAsString()));
  }
  v1::OpenRequest request;
  request.set_token(token);
  note.Clear();
  note.set_open(request.SerializeAsString());
  rig->note(*maker, note);
  const auto answers = Rig::read(*maker);
  ASSERT_EQ(answers.size(), 1);
  EXPECT_TRUE(answers[0].message.has_reply() && answers[0].message.reply().reply().empty());
}

}  // namespace
}  // namespace tensorheap::testing
