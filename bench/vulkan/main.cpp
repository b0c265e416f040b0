// What it costs to get a received 1080p frame to a shader: through the adapter, and by staging.
#include <cstdint>
#include <cstring>

#include "add.spv.h"
#include "common/measure.hpp"
#include "compute.hpp"
#include "gpu/vulkan_driver.hpp"

namespace tensorheap::bench {
namespace {

constexpr int frames = 1000;

/// Plain Vulkan, made once: a mapped buffer, one on the device, and a fence.
class Staging {
 public:
  Staging(const example::Compute& gpu, VkDeviceSize size) : gpu_(gpu) {
    std::tie(staging_, memories_[0]) =
        make(size, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    std::tie(local, memories_[1]) = make(size, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    vkMapMemory(device_, memories_[0], 0, size, 0, &mapped_);
    const VkFenceCreateInfo fence{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    vkCreateFence(device_, &fence, nullptr, &fence_);
  }

  void upload_and_run(std::span<const std::byte> bytes, const auto& record) const {
    std::memcpy(mapped_, bytes.data(), bytes.size());
    VkCommandBuffer commands = gpu_.lanes[0].commands;
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    vkBeginCommandBuffer(commands, &begin);
    const VkBufferCopy all{0, 0, bytes.size()};
    vkCmdCopyBuffer(commands, staging_, local, 1, &all);
    const VkMemoryBarrier copied{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                 VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_SHADER_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                         VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &copied, 0, nullptr, 0,
                         nullptr);
    record(vulkan::BufferRange{local});
    vkEndCommandBuffer(commands);
    const VkSubmitInfo batch{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .commandBufferCount = 1,
                             .pCommandBuffers = &commands};
    must(vulkan_driver::check(vkQueueSubmit(gpu_.device.queue(), 1, &batch, fence_), "submit"));
    vkWaitForFences(device_, 1, &fence_, VK_TRUE, UINT64_MAX);
    vkResetFences(device_, 1, &fence_);
  }

  [[nodiscard]] std::pair<VkBuffer, VkDeviceMemory> make(VkDeviceSize size,
                                                         VkMemoryPropertyFlags flags) const {
    const VkBufferCreateInfo settings{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                      .size = size,
                                      .usage = vulkan_driver::buffer_usage};
    std::pair<VkBuffer, VkDeviceMemory> made;
    vkCreateBuffer(device_, &settings, nullptr, &made.first);
    VkMemoryRequirements required{};
    vkGetBufferMemoryRequirements(device_, made.first, &required);
    VkPhysicalDeviceMemoryProperties types{};
    vkGetPhysicalDeviceMemoryProperties(gpu_.device.info().physical, &types);
    const VkMemoryAllocateInfo wanted{
        VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, required.size,
        vulkan_driver::choose_type(types, required.memoryTypeBits, flags)};
    must(vulkan_driver::check(vkAllocateMemory(device_, &wanted, nullptr, &made.second),
                              "allocate"));
    vkBindBufferMemory(device_, made.first, made.second, 0);
    return made;
  }

  VkBuffer local = VK_NULL_HANDLE;

 private:
  const example::Compute& gpu_;
  VkDevice device_ = gpu_.device.info().device;
  VkBuffer staging_ = VK_NULL_HANDLE;
  std::array<VkDeviceMemory, 2> memories_{};
  void* mapped_ = nullptr;
  VkFence fence_ = VK_NULL_HANDLE;
};

void measure(const example::Compute& gpu, Client& client, const std::string& format,
             Samples& samples) {
  const Layout layout = must(complete(Image{format, 1920, 1080}));
  Publisher camera = must(client.publish(format, layout));
  Subscriber subscriber = must(client.subscribe(format, {.needs = gpu.importer.buffer_needs()}));
  const Staging staging(gpu, byte_size(layout));
  const vulkan::BufferRange result{staging.make(256, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT).first};
  // The shader's own work would be the same for both, so it reads next to nothing.
  const auto record = [&](const vulkan::BufferRange& input) {
    const std::array constants = {64U, 1U};
    gpu.dispatch(gpu.lanes[0], std::array{input, result}, std::as_bytes(std::span(constants)), 64);
  };
  for (int count = 0; count < 2 * frames; ++count) {
    OutgoingFrame outgoing = must(camera.acquire());
    std::ranges::fill(must(outgoing.write()).bytes(), static_cast<std::byte>(count));
    must(outgoing.send());
    const Frame frame = must(subscriber.receive());
    const bool imports = count % 2 == 0;
    samples[format + (imports ? " adapter" : " staging copy")].push_back(time_ns([&] {
      if (!imports) return staging.upload_and_run(must(frame.read()).bytes(), record);
      vulkan::Work work = must(gpu.begin(gpu.lanes[0]));
      must(work.use(frame));
      record(must(gpu.importer.buffer(frame)));
      must(work.submit(gpu.device.queue()));
      must(work.wait());
    }));
  }
}

}  // namespace
}  // namespace tensorheap::bench

int main(int /*argc*/, char** argv) {
  using namespace tensorheap::bench;
  const auto gpu = must(example::Compute::open(add_spirv, 2));
  auto client = must(tensorheap::connect({.dir = argv[1]}));
  Samples samples;
  for (const char* format : {"NV12", "RGB"}) measure(*gpu, client, format, samples);
  print(samples);
  // Staging's objects are left to the end of the process.
  _exit(0);
}
