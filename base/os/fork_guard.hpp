// Handles that a child inherits through fork() are inert: they fail, and are never destroyed, since
// their sockets, rings and locks are still the parent's.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "error/fail.hpp"

namespace tensorheap::detail {

/// Remembers the process in which it was made. Asking costs two loads.
class ForkGuard {
 public:
  ForkGuard();
  [[nodiscard]] bool inherited() const { return word_->load(std::memory_order_relaxed) != epoch_; }

 private:
  /// On a page that fork() wipes.
  const std::atomic<std::uint32_t>* word_;
  std::uint32_t epoch_;
};

[[nodiscard]] Failure fail_forked();

/// Empties `pointer`, and keeps what it pointed to for ever.
void leak(std::shared_ptr<void> pointer);

/// Whether the handle that has `state` can be used. `what` is like "the publisher".
template <typename State>
[[nodiscard]] Result<> check_handle(const State* state, const char* what) {
  if (state == nullptr)
    return fail(Code::closed, what, " is empty: it was released, sent or moved from");
  if (state->fork_guard.inherited()) return fail_forked();
  return {};
}

/// Calls `state->close()`, unless it is the parent's.
template <typename State>
void close_handle(const std::shared_ptr<State>& state) {
  if (state && !state->fork_guard.inherited()) state->close();
}

/// As close_handle(), for a handle that is going away.
template <typename State>
void drop_handle(std::shared_ptr<State>& state) {
  if (state && state->fork_guard.inherited()) leak(std::move(state));
  if (state) std::exchange(state, nullptr)->close();
}

}  // namespace tensorheap::detail
