// One device as the adapter knows it. Buffers and Work can outlive the Importer, and so the device.
// So each Vulkan object is registered here, and whichever goes first destroys it.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <shared_mutex>

#include "gpu/vulkan_driver.hpp"
#include "tensorheap/vulkan.hpp"

namespace tensorheap::vulkan::detail {

using vulkan_driver::check;

class Imported;

inline constexpr std::array wanted_extensions = {
    VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,        VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME,
    VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME,      VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME,
    VK_EXT_IMAGE_DRM_FORMAT_MODIFIER_EXTENSION_NAME, VK_KHR_IMAGE_FORMAT_LIST_EXTENSION_NAME,
    VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};

class Context : public std::enable_shared_from_this<Context> {
 public:
  /// Owns some Vulkan objects.
  using Owner = std::shared_ptr<void>;

  Context(const DeviceInfo& info, PFN_vkGetInstanceProcAddr find);

  /// `destroy` is called when the last copy of the result goes, or in close().
  [[nodiscard]] Owner own(std::function<void()> destroy);
  /// Keeps `submission`, and so all that it uses, until it is done.
  void track(std::shared_ptr<Submission> submission);
  /// Waits for the submissions that use `imported`; or with null, for all.
  void finish(const Imported* imported);
  /// False after a timeout. Once it is closed, all work is done.
  [[nodiscard]] Result<bool> wait(VkFence fence, Timeout timeout);
  void close();
  [[nodiscard]] bool closed() const { return closed_; }

  const vulkan_driver::Calls vk;
  VkPhysicalDevice physical;
  VkDevice device;
  const std::uint32_t queue_family;
  const vulkan_driver::Identity identity;
  VkPhysicalDeviceMemoryProperties memory{};
  // What is enabled, and what the driver can really do with it.
  bool opaque_fds = false;
  bool dma_bufs = false;
  bool modifiers = false;
  bool foreign_queue = false;
  bool imports_sync_files = false;
  bool exports_sync_files = false;
  /// 0 if it imports no host pointers.
  VkDeviceSize host_alignment = 0;
  std::atomic<std::uint64_t> allocations = 0;

 private:
  /// Held alone only to close, so that no fence is destroyed under a wait.
  std::shared_mutex open_mutex_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  /// Oldest first.
  std::list<std::function<void()>> destructors_;
  std::vector<std::shared_ptr<Submission>> pending_;
};

struct Submission {
  VkFence fence = VK_NULL_HANDLE;
  /// It is exported as a sync_file, if the driver can.
  VkSemaphore signal = VK_NULL_HANDLE;
  std::vector<VkSemaphore> waits;
  /// Each waits for this submission before it goes.
  std::vector<const Imported*> used;
  std::vector<Context::Owner> objects;
  /// What hands the memory back.
  std::vector<VkBufferMemoryBarrier> buffers;
  std::vector<VkImageMemoryBarrier> images;
  bool submitted = false;
  std::optional<UniqueFd> sync_file;
};

}  // namespace tensorheap::vulkan::detail
