#include "context.hpp"

namespace tensorheap::vulkan::detail {

Context::Context(const DeviceInfo& info, PFN_vkGetInstanceProcAddr find)
    : vk(find, info.instance),
      physical(info.physical),
      device(info.device),
      queue_family(info.queue_family),
      identity(vulkan_driver::identity_of(vk, physical)) {
  const auto enabled = [&](std::string_view name) {
    return std::ranges::count(info.extensions, name) > 0;
  };
  vk.vkGetPhysicalDeviceMemoryProperties(physical, &memory);
  opaque_fds = enabled(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  dma_bufs = opaque_fds && enabled(VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME);
  modifiers = enabled(VK_EXT_IMAGE_DRM_FORMAT_MODIFIER_EXTENSION_NAME);
  foreign_queue = enabled(VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME);
  if (enabled(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME)) {
    VkPhysicalDeviceExternalMemoryHostPropertiesEXT host{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_MEMORY_HOST_PROPERTIES_EXT};
    VkPhysicalDeviceProperties2 about{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &host};
    vk.vkGetPhysicalDeviceProperties2(physical, &about);
    host_alignment = host.minImportedHostPointerAlignment;
  }
  if (enabled(VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME)) {
    const VkPhysicalDeviceExternalSemaphoreInfo asked{
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_SEMAPHORE_INFO,
        .handleType = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_SYNC_FD_BIT};
    VkExternalSemaphoreProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_SEMAPHORE_PROPERTIES};
    vk.vkGetPhysicalDeviceExternalSemaphoreProperties(physical, &asked, &answer);
    const auto features = answer.externalSemaphoreFeatures;
    imports_sync_files = (features & VK_EXTERNAL_SEMAPHORE_FEATURE_IMPORTABLE_BIT) != 0;
    exports_sync_files = (features & VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT) != 0;
  }
}

Context::Owner Context::own(std::function<void()> destroy) {
  const std::lock_guard lock(mutex_);
  const auto entry = destructors_.insert(destructors_.end(), std::move(destroy));
  return {this, [self = shared_from_this(), entry](void* /*context*/) {
            const std::lock_guard inner(self->mutex_);
            if (!self->closed_) (*entry)();
            self->destructors_.erase(entry);
          }};
}

void Context::track(std::shared_ptr<Submission> submission) {
  // Destroyed after the lock is released.
  std::vector<std::shared_ptr<Submission>> finished;
  const std::lock_guard lock(mutex_);
  std::erase_if(pending_, [&](const std::shared_ptr<Submission>& one) {
    if (vk.vkWaitForFences(device, 1, &one->fence, VK_TRUE, 0) == VK_TIMEOUT) return false;
    finished.push_back(one);
    return true;
  });
  pending_.push_back(std::move(submission));
}

Result<bool> Context::wait(VkFence fence, Timeout timeout) {
  const std::shared_lock open(open_mutex_);
  if (closed_) return true;
  const auto nanoseconds =
      timeout == forever ? UINT64_MAX : std::max<std::int64_t>(timeout.count(), 0);
  const VkResult result = vk.vkWaitForFences(device, 1, &fence, VK_TRUE, nanoseconds);
  if (result == VK_TIMEOUT) return false;
  TH_TRY(check(result, "finish its work"));
  return true;
}

void Context::finish(const Imported* imported) {
  std::vector<std::shared_ptr<Submission>> awaited;
  {
    const std::lock_guard lock(mutex_);
    std::ranges::copy_if(pending_, std::back_inserter(awaited), [&](const auto& one) {
      return imported == nullptr || std::ranges::count(one->used, imported) > 0;
    });
  }
  // A device that is lost does no more work.
  for (const auto& one : awaited) std::ignore = wait(one->fence, forever);
  const std::lock_guard lock(mutex_);
  std::erase_if(pending_, [&](const auto& one) { return std::ranges::count(awaited, one) > 0; });
}

void Context::close() {
  finish(nullptr);
  const std::scoped_lock locks(open_mutex_, mutex_);
  // Newest first, so that memory outlasts what is bound to it.
  std::for_each(destructors_.rbegin(), destructors_.rend(), [](auto& destroy) { destroy(); });
  closed_ = true;
}

}  // namespace tensorheap::vulkan::detail
