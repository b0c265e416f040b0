// The memory for one Task (task.hpp), from its charge to its entry in the ledger. What is not
// committed is given back.
#pragma once

#include <functional>

#include "layout/fit.hpp"
#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Buffers of one kind, for one payer.
struct MemoryRequest {
  Id payer = 0;
  /// For a pool: its publisher, and the endpoint for whose sake they are added.
  Id pool_of = 0;
  Id share_of = 0;
  std::string name;
  Fitted fitted;
  std::uint32_t count = 1;
  bool sealable = false;
};

class Reservation {
 public:
  /// `await_store` returns once the fd store has closed what it was told to. It may be empty.
  explicit Reservation(Ledger& ledger, std::function<void()> await_store = {})
      : ledger_(ledger), await_store_(std::move(await_store)) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  /// Charges for these requests in place of any earlier ones, each on the best heap that has room
  /// and has not failed it. A planner may call it often, to see what fits.
  [[nodiscard]] Result<> reserve(std::vector<MemoryRequest> requests);
  [[nodiscard]] Result<> reserve_one(const MemoryRequest& request);
  /// Settles on what was last reserved. True if some of it is yet to come from a slow heap.
  [[nodiscard]] bool confirm();
  /// After confirm(). It touches only this object and the heaps, so it needs no lock. False if a
  /// heap failed; the next reserve() passes that heap over.
  bool allocate();
  /// Enters the memory in the ledger, in the order of the requests, as buffers that nobody holds.
  std::vector<Buffer*> commit();

  /// Whether any reserve() has failed for lack of room.
  [[nodiscard]] bool ran_short() const { return ran_short_; }
  /// Whether a heap itself has failed, which no change in the ledger need mend.
  [[nodiscard]] bool heap_failed() const { return !failed_.empty(); }
  /// Counts the last reserve(), if it failed, among the failures of the heap that suited best.
  void count_failure();

 private:
  /// The memory for one request, all from one heap.
  struct Batch {
    MemoryRequest request;
    heaps::Heap* heap = nullptr;
    /// Of each buffer.
    std::uint64_t capacity = 0;
    Charge charge;
    std::vector<Id> ids;
    std::vector<heaps::Allocation> allocations;
  };
  struct HeapFailure {
    const heaps::Heap* heap;
    MemoryRequest request;
    Error error;
  };

  void drop_charges();
  [[nodiscard]] Result<> add_batch(MemoryRequest request);
  [[nodiscard]] Result<Charge> charge_on(const heaps::Heap& heap, const MemoryRequest& request,
                                         std::uint64_t capacity);
  [[nodiscard]] Result<> fill(Batch& batch);
  /// Gives back what the batch has beyond `count` buffers.
  static void trim(Batch& batch, std::size_t count);

  Ledger& ledger_;
  std::function<void()> await_store_;
  std::vector<Batch> batches_;
  /// Allocated for an earlier plan. confirm() keeps what the present one can use.
  std::vector<Batch> earlier_;
  std::vector<HeapFailure> failed_;
  const heaps::Heap* refused_by_ = nullptr;
  bool ran_short_ = false;
};

}  // namespace tensorheap::daemon
