// The release's test helpers borrowed a little from its private headers. This folder stands in for
// those, so that its tests compile against nothing but the public ones.
#pragma once

#include <chrono>
#include <thread>

#include "tensorheap/result.hpp"
#include "tensorheap/timeout.hpp"

namespace tensorheap::testing {

class Deadline {
 public:
  explicit Deadline(Timeout timeout) : end_(std::chrono::steady_clock::now() + timeout) {}

  [[nodiscard]] Result<> pause(Timeout time) const {
    if (std::chrono::steady_clock::now() >= end_) {
      return tl::unexpected(Error{Code::timeout, "the wait has timed out"});
    }
    std::this_thread::sleep_for(time);
    return {};
  }

 private:
  std::chrono::steady_clock::time_point end_;
};

}  // namespace tensorheap::testing
