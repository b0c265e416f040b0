#pragma once

#include <sys/types.h>

#include <cstdint>

#include "tensorheap/unique_fd.hpp"

namespace tensorheap::bench {

UniqueFd fresh_memfd(std::uint64_t size);

/// The least that an allocator daemon can be: a process that answers a size with a new memfd.
class Broker {
 public:
  /// It runs on `cpu`, or anywhere if that is negative.
  explicit Broker(int cpu);
  Broker(const Broker&) = delete;
  Broker& operator=(const Broker&) = delete;
  ~Broker();

  [[nodiscard]] UniqueFd allocate(std::uint64_t size) const;
  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  UniqueFd socket_;
  pid_t pid_;
};

}  // namespace tensorheap::bench
