// The guest's drivers, as the tests need them.
#pragma once

#include <gmock/gmock.h>

#include "integration/devices/helpers.hpp"

namespace tensorheap::testing {

/// These tests rearrange /dev and drive cameras, so they run only in the guest.
class InVm : public ::testing::Test {
 protected:
  void SetUp() override;
  /// Every test must give all its dma-bufs back.
  void TearDown() override;
};

class OnFullKernel : public InVm {
 protected:
  void SetUp() override;
};

/// Has no configuration but the device "npu". Tests share it, since a start takes seconds here.
const Daemon& common_daemon();

/// An ioctl that throws if it fails.
int must_ioctl(int fd, unsigned long request, const void* argument);

/// The flags of each DMA_BUF_IOCTL_SYNC that this process has made since the last call. The guest's
/// caches are coherent, so only this shows a missing sync.
std::vector<std::uint64_t> take_syncs();

/// The kernel's own count.
int dma_bufs_in_kernel();

/// Which driver made a dma-buf.
std::string exporter_of(const MemoryHandle& buffer);

/// The node of `driver` that has `capability`.
std::string find_video_node(std::string_view driver, std::uint32_t capability);

/// Replaces /dev/dma_heap with the system heap under other names, as a vendor's kernel has them.
class HeapNames {
 public:
  explicit HeapNames(const std::vector<std::string>& names);
  HeapNames(const HeapNames&) = delete;
  HeapNames& operator=(const HeapNames&) = delete;
  ~HeapNames();
};

/// A sync_file from vgem, which signals when it is told to, or after ten seconds.
class Fence {
 public:
  Fence();
  [[nodiscard]] int fd() const { return sync_file_.get(); }
  void signal() const;

 private:
  UniqueFd card_;
  UniqueFd sync_file_;
  std::uint32_t id_ = 0;
};

/// The CLI, in a process of its own.
class Cli {
 public:
  Cli(const Daemon& daemon, const std::vector<std::string>& arguments);
  [[nodiscard]] OtherProcess& process() { return process_; }
  /// Both its standard output and its standard error, so far.
  [[nodiscard]] std::string output() const;

 private:
  UniqueFd output_;
  OtherProcess process_;
};

}  // namespace tensorheap::testing
