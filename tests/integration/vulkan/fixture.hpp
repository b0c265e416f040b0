#pragma once

#include <gmock/gmock.h>

#include "add.spv.h"
#include "compute.hpp"
#include "integration/devices/helpers.hpp"

namespace tensorheap::testing {

/// The shader that adds, under the validation layer. Any word from that fails the test.
class WithVulkan : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 1);
    ::testing::internal::CaptureStdout();
    gpu = must(example::Compute::open(add_spirv, 2));
  }

  void TearDown() override {
    gpu.reset();
    std::fflush(stdout);
    const std::string said = ::testing::internal::GetCapturedStdout();
    EXPECT_THAT(said, complaint);
  }

  /// Adds `number` to the first `count` integers of `from`, into `to`.
  vulkan::Work add(const auto& from, const MemoryHandle& to, std::uint32_t count,
                   std::uint32_t number) {
    const std::array buffers = {must(gpu->importer.buffer(from)), must(gpu->importer.buffer(to))};
    vulkan::Work work = must(gpu->begin(gpu->lanes[0]));
    must(work.use(from));
    must(work.use(to));
    const std::array constants = {count, number};
    gpu->dispatch(gpu->lanes[0], buffers, std::as_bytes(std::span(constants)), count);
    must(work.submit(gpu->device.queue()));
    return work;
  }

  ::testing::Matcher<std::string> complaint = ::testing::IsEmpty();
  Daemon daemon;
  Client client = daemon.connect({.cache_bytes = 0});
  std::unique_ptr<example::Compute> gpu;
};

}  // namespace tensorheap::testing
