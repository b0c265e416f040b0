// base/link/ring.hpp as it is, but with every atomic word in the model. Include it first.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "model.hpp"

namespace tensorheap::model {

/// As large as the real one, so that abi.hpp's layout holds. Only its address is ever used.
template <typename T>
class Atomic {
 public:
  using Order = std::memory_order;
  static constexpr Order strongest = std::memory_order_seq_cst;
  static constexpr bool is_always_lock_free = true;

  [[nodiscard]] T load(Order order = strongest, Where where = Where::current()) const {
    return static_cast<T>(model::load(this, order, where));
  }
  void store(T value, Order order = strongest, Where where = Where::current()) {
    model::store(this, value, order, where);
  }
  T exchange(T value, Order order = strongest, Where where = Where::current()) {
    return static_cast<T>(update(this, Update::exchange, value, order, where));
  }
  T fetch_add(T value, Order order = strongest, Where where = Where::current()) {
    return static_cast<T>(update(this, Update::add, value, order, where));
  }
  T fetch_or(T value, Order order = strongest, Where where = Where::current()) {
    return static_cast<T>(update(this, Update::bit_or, value, order, where));
  }
  bool compare_exchange_strong(T& expected, T value, Order order = strongest,
                               Where where = Where::current()) {
    std::uint64_t seen = expected;
    const bool swapped = compare_exchange(this, seen, value, order, where);
    expected = static_cast<T>(seen);
    return swapped;
  }

 private:
  [[maybe_unused]] T room_;
};

}  // namespace tensorheap::model

// NOLINTBEGIN(readability-identifier-naming): the macros need these names in std.
namespace std {
template <typename T>
using modelled_atomic = tensorheap::model::Atomic<T>;
inline void modelled_fence(memory_order order, source_location where = source_location::current()) {
  tensorheap::model::fence(order, where);
}
}  // namespace std

#define atomic modelled_atomic
#include "link/abi.hpp"
#undef atomic

// What ring.hpp includes, so that the next macro reaches nothing but ring.hpp.
#include <memory>

#include "link/frame.hpp"
#include "tensorheap/timeout.hpp"

#define atomic_thread_fence modelled_fence
#include "link/ring.hpp"
#undef atomic_thread_fence
// NOLINTEND(readability-identifier-naming)
