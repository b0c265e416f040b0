// Work that needs new memory goes in four steps:
//
//     plan       decide what is needed, from the ledger as it stands      Task::plan()
//     reserve    choose heaps and charge for it, before any is asked      Reservation::reserve()
//     allocate   ask the heaps; a slow one on a thread of its own         Reservation::allocate()
//     commit     enter the result in the ledger                           Task::commit()
//
// The charge comes first because an oversized request to `host` or the system dma-heap wakes the
// OOM killer instead of failing. A request is checked once, when its Task is made. Only the plan is
// drawn up again: when a heap has failed, and after a slow heap, since others have changed the
// ledger meanwhile. Memory that is in hand is kept for the new plan. Service::run() drives this.
#pragma once

#include "allocation/reservation.hpp"

namespace tensorheap::daemon {

template <typename Outcome = void>
class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// Plans and reserves. It changes no record of the ledger.
  [[nodiscard]] virtual Result<> plan(Reservation& reservation) = 0;
  /// The ledger is as the last plan() saw it, and all that was reserved has been allocated.
  [[nodiscard]] virtual Result<Outcome> commit(Reservation& reservation) = 0;
};

template <typename Outcome = void>
using TaskPtr = std::unique_ptr<Task<Outcome>>;

}  // namespace tensorheap::daemon
