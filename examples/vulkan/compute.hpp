// The Vulkan that an application has anyway: a device, one compute shader, and command buffers.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tensorheap/vulkan.hpp"

namespace example {

class Compute {
 public:
  /// A command buffer with its descriptors. It takes one piece of work at a time.
  struct Lane {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    VkDescriptorSet descriptors = VK_NULL_HANDLE;
  };

  /// The shader has `bindings` storage buffers, and strides over its items in groups of 64.
  static tensorheap::Result<std::unique_ptr<Compute>> open(std::span<const std::uint32_t> spirv,
                                                           std::uint32_t bindings,
                                                           std::uint32_t lanes = 1);
  Compute(tensorheap::vulkan::OwnDevice opened, tensorheap::vulkan::Importer made)
      : device(std::move(opened)), importer(std::move(made)) {}
  Compute(const Compute&) = delete;
  Compute& operator=(const Compute&) = delete;
  ~Compute();

  [[nodiscard]] tensorheap::Result<tensorheap::vulkan::Work> begin(const Lane& lane) const;
  /// Binds each VkBuffer whole, since an offset would have to be aligned.
  void dispatch(const Lane& lane, std::span<const tensorheap::vulkan::BufferRange> buffers,
                std::span<const std::byte> constants, std::uint64_t items) const;

  const tensorheap::vulkan::OwnDevice device;
  const tensorheap::vulkan::Importer importer;
  std::vector<Lane> lanes;

 private:
  tensorheap::Result<> make_pipeline(std::span<const std::uint32_t> spirv, std::uint32_t bindings);
  tensorheap::Result<> make_lanes(std::uint32_t bindings, std::uint32_t count);

  VkDevice device_ = device.info().device;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  VkPipeline pipeline_ = VK_NULL_HANDLE;
  VkDescriptorPool descriptor_pool_ = VK_NULL_HANDLE;
  VkCommandPool command_pool_ = VK_NULL_HANDLE;
};

}  // namespace example
