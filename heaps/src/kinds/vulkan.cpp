// Device-local memory of a Vulkan device, exported as an opaque fd.
#include "gpu_heap.hpp"

#if TENSORHEAP_HAS_VULKAN
#include <fcntl.h>

#include "gpu/vulkan_driver.hpp"
#endif

namespace tensorheap::heaps {
namespace {

#if TENSORHEAP_HAS_VULKAN

class VulkanGpu {
 public:
  static Result<std::unique_ptr<VulkanGpu>> open(std::uint32_t index) {
    auto gpu = std::make_unique<VulkanGpu>();
    constexpr std::array wanted = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME};
    TH_ASSIGN(gpu->gpu_, vulkan_driver::Device::open(index, wanted));
    TH_TRY(gpu->prepare());
    return gpu;
  }

  VulkanGpu() = default;
  VulkanGpu(const VulkanGpu&) = delete;
  VulkanGpu& operator=(const VulkanGpu&) = delete;
  ~VulkanGpu() {
    if (pool_ != VK_NULL_HANDLE) gpu_->vk.vkDestroyCommandPool(gpu_->device, pool_, nullptr);
  }

  [[nodiscard]] std::uint64_t total_bytes() const { return total_; }

  [[nodiscard]] Result<Allocation> allocate(std::uint64_t size) const {
    const vulkan_driver::Calls& vk = gpu_->vk;
    TH_ASSIGN(VkBuffer buffer, vulkan_driver::create_buffer(vk, gpu_->device, opaque, size));
    VkDeviceMemory memory = VK_NULL_HANDLE;
    auto allocation = export_zeroed(buffer, memory);
    vk.vkDestroyBuffer(gpu_->device, buffer, nullptr);
    // The fd keeps the memory.
    vk.vkFreeMemory(gpu_->device, memory, nullptr);
    return allocation;
  }

 private:
  static constexpr auto opaque = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;

  Result<> prepare() {
    const vulkan_driver::Calls& vk = gpu_->vk;
    const vulkan_driver::Identity identity = vulkan_driver::identity_of(vk, gpu_->physical);
    if (gpu_->extensions.empty()) {
      return fail(Code::unsupported, identity.name, " lacks VK_KHR_external_memory_fd");
    }
    const auto features = vulkan_driver::buffer_features(vk, gpu_->physical, opaque);
    if ((features & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT) == 0 ||
        (features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0) {
      return fail(Code::unsupported, identity.name, " exports no plain memory as an opaque fd");
    }
    TH_ASSIGN(VkBuffer sample, vulkan_driver::create_buffer(vk, gpu_->device, opaque, 1));
    VkMemoryRequirements required{};
    vk.vkGetBufferMemoryRequirements(gpu_->device, sample, &required);
    vk.vkDestroyBuffer(gpu_->device, sample, nullptr);
    VkPhysicalDeviceMemoryProperties memory{};
    vk.vkGetPhysicalDeviceMemoryProperties(gpu_->physical, &memory);
    traits_.device_uuid = identity.uuid;
    traits_.memory_type = vulkan_driver::choose_type(memory, required.memoryTypeBits,
                                                     VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    total_ = memory.memoryHeaps[memory.memoryTypes[traits_.memory_type].heapIndex].size;

    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                       .queueFamilyIndex = gpu_->queue_family};
    TH_TRY(vulkan_driver::check(vk.vkCreateCommandPool(gpu_->device, &pool, nullptr, &pool_),
                                "make a command pool"));
    const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = pool_,
                                          .commandBufferCount = 1};
    return vulkan_driver::check(vk.vkAllocateCommandBuffers(gpu_->device, &one, &commands_),
                                "make a command buffer");
  }

  Result<Allocation> export_zeroed(VkBuffer buffer, VkDeviceMemory& memory) const {
    using vulkan_driver::check;
    const vulkan_driver::Calls& vk = gpu_->vk;
    VkMemoryRequirements required{};
    vk.vkGetBufferMemoryRequirements(gpu_->device, buffer, &required);
    const VkExportMemoryAllocateInfo exported{
        .sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, .handleTypes = opaque};
    const VkMemoryAllocateInfo wanted{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &exported,
                                      required.size, traits_.memory_type};
    TH_TRY(check(vk.vkAllocateMemory(gpu_->device, &wanted, nullptr, &memory), "allocate"));
    TH_TRY(check(vk.vkBindBufferMemory(gpu_->device, buffer, memory, 0), "bind memory"));

    // Vulkan does not promise zeroes, and the memory may have been another user's.
    const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    TH_TRY(check(vk.vkBeginCommandBuffer(commands_, &begin), "clear memory"));
    vk.vkCmdFillBuffer(commands_, buffer, 0, VK_WHOLE_SIZE, 0);
    const VkBufferMemoryBarrier release{.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                        .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
                                        .srcQueueFamilyIndex = gpu_->queue_family,
                                        .dstQueueFamilyIndex = VK_QUEUE_FAMILY_EXTERNAL,
                                        .buffer = buffer,
                                        .size = VK_WHOLE_SIZE};
    vk.vkCmdPipelineBarrier(commands_, VK_PIPELINE_STAGE_TRANSFER_BIT,
                            VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, 0, 0, nullptr, 1, &release, 0,
                            nullptr);
    TH_TRY(check(vk.vkEndCommandBuffer(commands_), "clear memory"));
    const VkSubmitInfo submission{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                  .commandBufferCount = 1,
                                  .pCommandBuffers = &commands_};
    TH_TRY(check(vk.vkQueueSubmit(gpu_->queue, 1, &submission, VK_NULL_HANDLE), "clear memory"));
    TH_TRY(check(vk.vkQueueWaitIdle(gpu_->queue), "clear memory"));

    const VkMemoryGetFdInfoKHR which{VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, nullptr, memory,
                                     opaque};
    int fd = -1;
    TH_TRY(check(vk.vkGetMemoryFdKHR(gpu_->device, &which, &fd), "export memory"));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return Allocation{.memory = {traits_.kind, UniqueFd(fd), required.size}, .traits = traits_};
  }

  std::unique_ptr<vulkan_driver::Device> gpu_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  Traits traits_{.kind = MemoryKind::opaque_fd};
  std::uint64_t total_ = 0;
};

Opened open_vulkan(HeapInfo info) { return GpuHeap<VulkanGpu>::open(std::move(info)); }

#else

Opened open_vulkan(HeapInfo /*info*/) {  // NOLINT(performance-unnecessary-value-param)
  return fail(Code::unsupported, "this daemon was built without Vulkan's headers");
}

#endif

/// A render node or one of NVIDIA's for each GPU.
std::vector<std::string> list_gpus() {
  return numbered(list_nodes("/dev/dri", "renderD").size() + count_nvidia_nodes());
}

void describe_vulkan(HeapInfo& info, bool /*configured*/) {
  info.traits = {.kind = MemoryKind::opaque_fd};
  info.slow = true;
}

}  // namespace

const HeapKind& vulkan_heap_kind() {
  static constexpr HeapKind kind{.name = "vulkan:<n>",
                                 .cost = 300,
                                 .list_devices = list_gpus,
                                 .describe = describe_vulkan,
                                 .open = open_vulkan};
  return kind;
}

}  // namespace tensorheap::heaps
