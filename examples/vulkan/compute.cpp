#include "compute.hpp"

#include "gpu/vulkan_driver.hpp"

namespace example {
namespace {

using namespace tensorheap;
using vulkan_driver::check;

// What every device allows.
constexpr std::uint32_t max_constants_size = 128;
constexpr std::uint64_t max_groups = 65535;

}  // namespace

Result<std::unique_ptr<Compute>> Compute::open(std::span<const std::uint32_t> spirv,
                                               std::uint32_t bindings, std::uint32_t lanes) {
  TH_ASSIGN(auto device, vulkan::OwnDevice::open());
  TH_ASSIGN(auto importer, vulkan::Importer::create(device.info()));
  auto compute = std::make_unique<Compute>(std::move(device), std::move(importer));
  TH_TRY(compute->make_pipeline(spirv, bindings));
  TH_TRY(compute->make_lanes(bindings, lanes));
  return compute;
}

Compute::~Compute() {
  vkDeviceWaitIdle(device_);
  vkDestroyCommandPool(device_, command_pool_, nullptr);
  vkDestroyDescriptorPool(device_, descriptor_pool_, nullptr);
  vkDestroyPipeline(device_, pipeline_, nullptr);
  vkDestroyPipelineLayout(device_, layout_, nullptr);
  vkDestroyDescriptorSetLayout(device_, set_layout_, nullptr);
}

Result<> Compute::make_pipeline(std::span<const std::uint32_t> spirv, std::uint32_t bindings) {
  std::vector<VkDescriptorSetLayoutBinding> buffers(bindings);
  for (std::uint32_t index = 0; index < bindings; ++index) {
    buffers[index] = {index, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  }
  const VkDescriptorSetLayoutCreateInfo set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                            nullptr, 0, bindings, buffers.data()};
  TH_TRY(check(vkCreateDescriptorSetLayout(device_, &set, nullptr, &set_layout_), "make a layout"));
  const VkPushConstantRange constants{VK_SHADER_STAGE_COMPUTE_BIT, 0, max_constants_size};
  const VkPipelineLayoutCreateInfo layout{
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set_layout_, 1, &constants};
  TH_TRY(check(vkCreatePipelineLayout(device_, &layout, nullptr, &layout_), "make a layout"));

  const VkShaderModuleCreateInfo code{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                      spirv.size_bytes(), spirv.data()};
  VkShaderModule shader = VK_NULL_HANDLE;
  TH_TRY(check(vkCreateShaderModule(device_, &code, nullptr, &shader), "load the shader"));
  const VkComputePipelineCreateInfo pipeline{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0,
                VK_SHADER_STAGE_COMPUTE_BIT, shader, "main"},
      .layout = layout_};
  const VkResult made =
      vkCreateComputePipelines(device_, VK_NULL_HANDLE, 1, &pipeline, nullptr, &pipeline_);
  vkDestroyShaderModule(device_, shader, nullptr);
  return check(made, "compile the shader");
}

Result<> Compute::make_lanes(std::uint32_t bindings, std::uint32_t count) {
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, bindings * count};
  const VkDescriptorPoolCreateInfo sets{
      VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, count, 1, &size};
  TH_TRY(check(vkCreateDescriptorPool(device_, &sets, nullptr, &descriptor_pool_), "make a pool"));
  const VkCommandPoolCreateInfo commands{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                         device.info().queue_family};
  TH_TRY(check(vkCreateCommandPool(device_, &commands, nullptr, &command_pool_), "make a pool"));

  const VkDescriptorSetAllocateInfo one_set{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                            descriptor_pool_, 1, &set_layout_};
  const VkCommandBufferAllocateInfo one_buffer{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                               nullptr, command_pool_,
                                               VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  lanes.resize(count);
  for (Lane& lane : lanes) {
    TH_TRY(check(vkAllocateDescriptorSets(device_, &one_set, &lane.descriptors), "make a set"));
    TH_TRY(check(vkAllocateCommandBuffers(device_, &one_buffer, &lane.commands), "make a lane"));
  }
  return {};
}

Result<vulkan::Work> Compute::begin(const Lane& lane) const {
  const VkCommandBufferBeginInfo once{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                      VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  TH_TRY(check(vkBeginCommandBuffer(lane.commands, &once), "begin a command buffer"));
  return importer.begin(lane.commands);
}

void Compute::dispatch(const Lane& lane, std::span<const vulkan::BufferRange> buffers,
                       std::span<const std::byte> constants, std::uint64_t items) const {
  for (std::uint32_t binding = 0; binding < buffers.size(); ++binding) {
    const VkDescriptorBufferInfo whole{buffers[binding].buffer, 0, VK_WHOLE_SIZE};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = lane.descriptors,
                                     .dstBinding = binding,
                                     .descriptorCount = 1,
                                     .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                     .pBufferInfo = &whole};
    vkUpdateDescriptorSets(device_, 1, &write, 0, nullptr);
  }
  vkCmdBindPipeline(lane.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline_);
  vkCmdBindDescriptorSets(lane.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 1,
                          &lane.descriptors, 0, nullptr);
  vkCmdPushConstants(lane.commands, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                     static_cast<std::uint32_t>(constants.size()), constants.data());
  vkCmdDispatch(lane.commands, static_cast<std::uint32_t>(std::min((items + 63) / 64, max_groups)),
                1, 1);
}

}  // namespace example
