// Random histories of sharing, beside a model of who can really see each piece of memory.
#include <random>

#include "unit/ledger/reuse_scene.hpp"

namespace tensorheap::testing {
namespace {

using abi::Notice;

/// Clients are named by their place in ReuseModel::clients_.
struct SeenMemory {
  Got latest;
  /// What was written to it when it was last allocated.
  char stamp = 0;
  /// -1 once it has died.
  int creator = 0;
  std::set<int> holders;
  /// These hold it, or have released it with a view alive.
  std::set<int> viewers;
  std::set<int> mappers;
  /// Someone can see it for ever.
  bool leaked = false;
  std::string token;
  bool token_keeps = false;
  bool token_unopened = false;

  [[nodiscard]] bool in_use() const { return !holders.empty() || (token_keeps && token_unopened); }
  [[nodiscard]] bool in_sight() const { return leaked || in_use() || !viewers.empty(); }
};

/// The parameter is the heap's limit in pages, or 0 for no pressure at all.
class ReuseModel : public ReuseScene, public ::testing::WithParamInterface<int> {
 protected:
  static constexpr int of_the_release = 3;
  static constexpr int other_user = 4;

  void reconnect(int who) {
    clients_.at(who) = who == of_the_release
                           ? &connect(alice)
                           : &connect_with_cache(who == other_user ? bob : alice, 1000);
  }

  void allocate_one(int who) {
    const auto may_return = [&](const auto& entry) {
      const SeenMemory& memory = entry.second;
      return memory.creator == who && !memory.in_sight() && !memory.token_unopened;
    };
    const bool expected = std::ranges::any_of(all_, may_return);
    Result<Got> got = try_make(*clients_.at(who));
    if (!got) {
      EXPECT_EQ(got.error().code, Code::exhausted);
      // Only what is in use, or what a cache pins and the daemon cannot free, may be in the way.
      for (const auto& [id, buffer] : ledger().buffers()) EXPECT_TRUE(all_.at(id).in_sight());
      return;
    }
    const Id number = got->number();
    if (got->reply.reused()) {
      ++reuses_;
      EXPECT_TRUE(may_return(*all_.find(number))) << got->id();
      EXPECT_NE(got->id(), all_.at(number).latest.id());
      dead_tokens_.push_back(all_.at(number).token);
    } else if (GetParam() == 0) {
      EXPECT_FALSE(expected);
    }
    SeenMemory& memory = all_[number];
    memory = {.latest = std::move(*got),
              .stamp = static_cast<char>(memory.stamp % 100 + 1),
              .creator = who,
              .mappers = memory.mappers};
    EXPECT_EQ(pwrite(memory.latest.fd.get(), &memory.stamp, 1, 0), 1);
    hold(memory, who);
  }

  static void hold(SeenMemory& memory, int who) {
    memory.holders.insert(who);
    memory.viewers.insert(who);
    memory.mappers.erase(who);
    const bool stranger =
        who != memory.creator && (who == other_user || memory.creator == other_user);
    memory.leaked = memory.leaked || who == of_the_release || stranger;
  }

  void declare(Id number, SeenMemory& memory, int who, bool with_release) {
    const auto choice = chance_() % 16;
    const bool keeps = choice > 4 && !memory.leaked;
    const Notice how = choice == 0 ? Notice::spoiled : keeps ? Notice::clean_mapped : Notice::clean;
    const bool listed = ledger().buffers().contains(number);
    with_release ? leave(*clients_.at(who), number, how) : notify(*clients_.at(who), how, number);
    memory.viewers.erase(who);
    if (keeps && listed) memory.mappers.insert(who);
    memory.leaked = memory.leaked || how == Notice::spoiled;
  }

  void act_on(Id number, SeenMemory& memory, int who) {
    RigClient& client = *clients_.at(who);
    const auto choice = chance_() % 8;
    if (memory.holders.contains(who) && memory.token.empty() && choice < 6) {
      memory.token_keeps = choice % 2 == 0;
      memory.token = share(client, memory.latest, memory.token_keeps);
      memory.token_unopened = true;
    } else if (memory.holders.erase(who) > 0) {
      choice < 6 ? declare(number, memory, who, true) : notify(client, Notice::release, number);
    } else if (memory.viewers.contains(who) && choice < 6) {
      declare(number, memory, who, false);
    } else if (choice == 0 && memory.mappers.erase(who) > 0) {
      notify(client, Notice::unmapped, number);
    } else if (!memory.token.empty() && memory.creator != -1) {
      ASSERT_EQ(open(client, memory.token).has_value(), memory.in_use());
      if (!memory.in_use()) return;
      memory.token_unopened = false;
      hold(memory, who);
    }
  }

  void kill_one(int who) {
    kill(*clients_.at(who));
    for (auto& [number, memory] : all_) {
      memory.holders.erase(who);
      memory.mappers.erase(who);
      memory.leaked = memory.viewers.erase(who) > 0 || memory.leaked;
      if (memory.creator == who) memory.creator = -1;
    }
    reconnect(who);
  }

  void step() {
    // Mostly the three that can reuse each other's buffers.
    const int who = static_cast<int>(chance_() % (chance_() % 8 == 0 ? 5 : 3));
    const auto choice = chance_() % 200;
    if (choice == 0) return kill_one(who);
    if (choice == 1) {
      ASSERT_TRUE(rig->restart());
      return rig->keep_store_in_background();
    }
    if (choice < 5 && !dead_tokens_.empty()) {
      EXPECT_FALSE(open(*clients_.at(who), dead_tokens_.at(chance_() % dead_tokens_.size())));
    } else if (choice < 16 || all_.empty()) {
      allocate_one(who);
    } else {
      auto& [number, memory] = *std::next(all_.begin(), static_cast<long>(chance_() % all_.size()));
      act_on(number, memory, who);
    }
  }

  void check_memory() {
    for (const auto& [number, memory] : all_) {
      char found = 0;
      EXPECT_EQ(pread(memory.latest.fd.get(), &found, 1, 0), 1);
      EXPECT_TRUE(!memory.in_sight() || found == memory.stamp) << number << " has changed";
      const bool pinned = !memory.mappers.empty() && found != 0;
      EXPECT_TRUE(!pinned || ledger().buffers().contains(number)) << number << " is not counted";
    }
    std::erase_if(all_, [&](const auto& entry) {
      return !ledger().buffers().contains(entry.first) && chance_() % 4 == 0;
    });
  }

  std::mt19937 chance_{1};
  std::array<RigClient*, 5> clients_{};
  std::map<Id, SeenMemory> all_;
  std::vector<std::string> dead_tokens_;
  int reuses_ = 0;
};

TEST_P(ReuseModel, MemoryIsReusedOrEmptiedExactlyWhenNobodyCanSeeIt) {
  if (GetParam() != 0) config.heaps["host"].limit = GetParam() * page_size();
  start();
  for (int who = 0; who < std::ssize(clients_); ++who) reconnect(who);
  for (int count = 0; count < 10'000 && !HasFailure(); ++count) {
    step();
    check_memory();
    const auto sound = check_structure(ledger());
    ASSERT_TRUE(sound) << "step " << count << ": " << sound.error().message;
  }
  EXPECT_GT(reuses_, 10);
  daemon::expire_tokens(ledger(), INT64_MAX);
}

INSTANTIATE_TEST_SUITE_P(Heaps, ReuseModel, ::testing::Values(0, 12));

}  // namespace
}  // namespace tensorheap::testing
