// A fence is a descriptor that becomes readable when a device has finished: a sync_file, or a
// stand-in such as an eventfd. poll() calls a plain file readable at once, so a wrong descriptor
// would pass for a fence that has signalled. This is the one place that tells them apart.
#pragma once

#include "tensorheap/result.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap {

class Fence {
 public:
  Fence() = default;

  /// Whether the fence `fd` has signalled. Code::invalid_argument if it cannot be a fence.
  [[nodiscard]] static Result<bool> check(int fd);
  /// The errno with which the fence `fd` has signalled a failure, or 0.
  [[nodiscard]] static int failure_of(int fd);

  /// These fail as check() does.
  [[nodiscard]] static Result<Fence> adopt(UniqueFd fd);
  [[nodiscard]] static Result<Fence> copy_of(int fd);

  explicit operator bool() const { return bool(fd_); }
  /// -1 if it is empty.
  [[nodiscard]] int fd() const { return fd_.get(); }
  /// Never waits. Once true it stays true, even if the descriptor is reset for another frame.
  [[nodiscard]] bool signalled();

 private:
  Fence(UniqueFd fd, bool signalled) : fd_(std::move(fd)), signalled_(signalled) {}

  UniqueFd fd_;
  bool signalled_ = false;
};

}  // namespace tensorheap
