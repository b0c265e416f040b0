#include <gtest/gtest.h>

#include "unit/ledger/damage.hpp"
#include "unit/ledger/walk.hpp"

namespace tensorheap::testing {
namespace {

v1::AllocateRequest small_request() {
  v1::AllocateRequest request;
  request.mutable_layout()->mutable_blob()->set_size(64);
  request.set_name(std::string(255, 'n'));
  return request;
}

TEST(SavedState, AChangeThatIsCutShortNeverTookEffect) {
  Rig rig({});
  RigClient client = rig.connect(0).value();
  const std::string before = rig.journal();
  ASSERT_TRUE(rig.call<v1::Empty>(client, "Allocate", small_request()));
  const std::string after = rig.journal();
  ASSERT_TRUE(after.starts_with(before));

  EXPECT_EQ(daemon::parse_journal(after).value().buffers.size(), 1U);
  for (std::size_t size = before.size(); size < after.size(); ++size) {
    const auto saved = daemon::parse_journal(after.substr(0, size)).value();
    EXPECT_TRUE(saved.buffers.empty());
    EXPECT_EQ(saved.clients.at(client.id).last_call().request_id(), 0U);
  }
  // The buffer's fd was stored before its record, and the next daemon takes it out again.
  ASSERT_TRUE(rig.restart(after.substr(0, after.size() - 1)));
  EXPECT_TRUE(rig.ledger().buffers().empty());
  EXPECT_TRUE(check_invariants(rig));
}

TEST(SavedState, ALaterVersionIsRefusedAndOtherBytesAreNotTakenForState) {
  constexpr std::size_t version_offset = 8;
  std::string journal = Rig({}).journal();
  journal[version_offset] = daemon::state_version + 1;
  EXPECT_EQ(daemon::parse_journal(journal).error().code, Code::unsupported);
  EXPECT_EQ(daemon::parse_journal("").error().code, Code::bad_file);
  EXPECT_EQ(daemon::parse_journal("something else entirely").error().code, Code::bad_file);
}

TEST(SavedState, StaysSmallHoweverLongTheDaemonRuns) {
  Rig rig({});
  RigClient client = rig.connect(0).value();
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(rig.call<v1::Empty>(client, "Allocate", small_request()));
    ASSERT_TRUE(rig.call<v1::Empty>(client, "ReleaseAll", v1::ReleaseAllRequest()));
    rig.read_all(client);
  }
  EXPECT_LT(rig.journal().size(), 300U << 10);
  EXPECT_TRUE(check_invariants(rig));
}

TEST(SavedState, WhatLacksItsFdIsLeftOutAndTheRestStillHangsTogether) {
  const auto steps = seeded_bytes(1, 1500);
  for (std::size_t lost = 0; lost < 7; ++lost) {
    Walk walk;
    ASSERT_TRUE(walk.run({steps.data(), steps.size()}));
    std::size_t index = 0;
    std::erase_if(walk.rig().stored(), [&](const auto& entry) {
      return index++ % 7 == lost && !entry.first.ends_with(daemon::FdKey::journal);
    });
    ASSERT_TRUE(walk.rig().restart());
    const auto outcome =
        check_structure(walk.rig().ledger()).and_then([&] { return walk.finish(); });
    ASSERT_TRUE(outcome) << lost << ": " << outcome.error().message;
  }
}

TEST(SavedState, WhatIsRestoredFromDamagedBytesHangsTogether) {
  int restored = 0;
  for (unsigned seed = 1; seed <= 400; ++seed) {
    auto damage = seeded_bytes(seed, 4);
    // One byte, with a value that could be an id or a count.
    damage[0] = 0;
    damage[3] %= 64;
    const auto outcome = restore_damaged({damage.data(), damage.size()});
    ASSERT_TRUE(outcome) << "seed " << seed << ": " << outcome.error().message;
    restored += *outcome ? 1 : 0;
  }
  EXPECT_GT(restored, 100);
}

}  // namespace
}  // namespace tensorheap::testing
