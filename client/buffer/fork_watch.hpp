#pragma once

#include <cstdint>

namespace tensorheap::detail {

/// Tells a parent that it has forked: its child can use whatever pointers were out at the time. It
/// does not see a raw clone(), nor need it see vfork() and posix_spawn().
class ForkWatch {
 public:
  ForkWatch();
  /// Whether any thread was in fork() at some time since the last call, or since this was made.
  [[nodiscard]] bool forked();

 private:
  std::uint32_t ended_;
};

}  // namespace tensorheap::detail
