// Memory for one call: charge first, then allocate, then commit.
//
// A call asks for all the memory it needs before it changes anything. If some must come from a slow
// heap the call fails, waiting() is true, and the caller runs fill() away from the ledger and then
// makes the call again with the same Stock. What no run of the call takes is given back.
#pragma once

#include <functional>
#include <list>

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

struct Order {
  Id payer = 0;
  /// Tells the orders of one call apart: the publisher, and the endpoint that needs the memory.
  std::pair<Id, Id> purpose;
  std::string name;
  Fitted fitted;
  std::uint32_t count = 1;
  bool sealable = false;
};

/// The memory for one order, all from one heap.
struct Lot {
  Order order;
  heaps::Heap* heap = nullptr;
  std::vector<Id> ids;
  std::vector<heaps::Allocation> allocations;
  Charge charge;
  std::optional<Error> failure;
};

/// The bytes to ask a heap for.
[[nodiscard]] std::uint64_t capacity_for(const Fitted& fitted);

/// The heaps that `client` may use and that meet `needs`, best first. Never empty.
[[nodiscard]] Result<std::vector<heaps::Heap*>> suitable_heaps(const Ledger& ledger,
                                                               const Client& client,
                                                               const Needs& needs);

class Stock {
 public:
  /// `let_go` returns once the fd store has closed what it was told to. It may be empty.
  explicit Stock(Ledger& ledger, std::function<void()> let_go = {})
      : ledger_(ledger), let_go_(std::move(let_go)) {}
  Stock(const Stock&) = delete;
  Stock& operator=(const Stock&) = delete;
  ~Stock();

  /// The call will be made again if it fails, so a failure is not counted.
  bool tentative = false;

  /// The same new id on every run of the call.
  Id new_id();
  [[nodiscard]] Result<Lot*> reserve(const Order& order);
  /// Enters the lot in the ledger, as buffers that nobody holds yet.
  std::vector<Buffer*> take(Lot& lot);

  [[nodiscard]] bool waiting() const { return unfilled_ != nullptr; }
  /// Touches nothing but this object and a heap.
  void fill();

 private:
  [[nodiscard]] Result<Lot*> reserve_from(heaps::Heap& heap, const Order& order);
  [[nodiscard]] Result<> check_room(const heaps::Heap& heap, const Order& order) const;

  Ledger& ledger_;
  std::function<void()> let_go_;
  Id id_ = 0;
  std::list<Lot> lots_;
  Lot* unfilled_ = nullptr;
};

}  // namespace tensorheap::daemon
