// How many buffers a stream's pool needs, of what kind, and who pays for each.
//
// The publisher pays for those that it may acquire, and each subscriber for those that it may have
// on loan. So does a subscriber further downstream, whom the frames reach by being forwarded.
#pragma once

#include "ledger/stock.hpp"

namespace tensorheap::daemon {

inline constexpr std::uint32_t max_pool_buffers = 8192;

/// The buffers that are in a pool for one endpoint's sake.
struct Share {
  Id endpoint = 0;
  std::uint32_t count = 0;
  /// The stream's own subscriber through which the frames get there; 0 for the publisher.
  Id through = 0;
};

struct Demand {
  std::vector<Share> shares;
  std::vector<Party> parties;
};

/// The queue that `subscriber` gets. A lossless one has room for all that can be acquired at once.
[[nodiscard]] std::uint32_t depth_of_link(const Endpoint& publisher, const Endpoint& subscriber);
/// What the subscriber, and everyone that it forwards to, asks of its stream's pool.
[[nodiscard]] Demand demand_through(const Ledger& ledger, const Endpoint& subscriber);
/// The publisher, and every publisher whose frames are forwarded to it.
[[nodiscard]] std::vector<Endpoint*> with_sources(Ledger& ledger, Endpoint& publisher);

/// Changes to pools, for which all memory is in hand.
class PoolPlan {
 public:
  PoolPlan(Ledger& ledger, Stock& stock) : ledger_(ledger), stock_(stock) {}

  /// Plans the pool that the publisher's subscribers call for. It changes nothing in the ledger.
  [[nodiscard]] Result<> add(Endpoint& publisher);
  /// After a failure: the subscriber whose share could not be had, or 0.
  [[nodiscard]] Id culprit() const { return culprit_; }
  void apply();

 private:
  struct Step {
    Endpoint* publisher = nullptr;
    bool new_generation = false;
    Needs needs;
    std::vector<Lot*> lots;
  };

  Ledger& ledger_;
  Stock& stock_;
  std::vector<Step> steps_;
  Id culprit_ = 0;
};

/// Whether the parties can agree on a pool for this publisher, leaving room aside.
[[nodiscard]] Result<> check_agreement(Ledger& ledger, const Endpoint& publisher);
/// Takes out the buffers that nobody needs any more.
void shrink_pool(Ledger& ledger, Endpoint& publisher);
void empty_pool(Ledger& ledger, Endpoint& publisher);

}  // namespace tensorheap::daemon
