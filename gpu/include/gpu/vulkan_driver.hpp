// Vulkan's calls, from a loader that is opened at run time, so that nothing has to link one.
#pragma once

#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "error/fail.hpp"

namespace tensorheap::vulkan_driver {

// clang-format off
#define TH_VULKAN_CALLS(CALL) \
  CALL(vkAllocateCommandBuffers) \
  CALL(vkAllocateMemory) \
  CALL(vkBeginCommandBuffer) \
  CALL(vkBindBufferMemory) \
  CALL(vkBindImageMemory) \
  CALL(vkCmdFillBuffer) \
  CALL(vkCmdPipelineBarrier) \
  CALL(vkCreateBuffer) \
  CALL(vkCreateCommandPool) \
  CALL(vkCreateDevice) \
  CALL(vkCreateFence) \
  CALL(vkCreateImage) \
  CALL(vkCreateSemaphore) \
  CALL(vkDestroyBuffer) \
  CALL(vkDestroyCommandPool) \
  CALL(vkDestroyDevice) \
  CALL(vkDestroyFence) \
  CALL(vkDestroyImage) \
  CALL(vkDestroyInstance) \
  CALL(vkDestroySemaphore) \
  CALL(vkDeviceWaitIdle) \
  CALL(vkEndCommandBuffer) \
  CALL(vkEnumerateDeviceExtensionProperties) \
  CALL(vkEnumeratePhysicalDevices) \
  CALL(vkFreeMemory) \
  CALL(vkGetBufferMemoryRequirements) \
  CALL(vkGetDeviceQueue) \
  CALL(vkGetImageMemoryRequirements) \
  CALL(vkGetImageSubresourceLayout) \
  CALL(vkGetMemoryFdKHR) \
  CALL(vkGetMemoryFdPropertiesKHR) \
  CALL(vkGetMemoryHostPointerPropertiesEXT) \
  CALL(vkGetPhysicalDeviceExternalBufferProperties) \
  CALL(vkGetPhysicalDeviceExternalSemaphoreProperties) \
  CALL(vkGetPhysicalDeviceImageFormatProperties2) \
  CALL(vkGetPhysicalDeviceMemoryProperties) \
  CALL(vkGetPhysicalDeviceProperties2) \
  CALL(vkGetPhysicalDeviceQueueFamilyProperties) \
  CALL(vkGetSemaphoreFdKHR) \
  CALL(vkImportSemaphoreFdKHR) \
  CALL(vkQueueSubmit) \
  CALL(vkQueueWaitIdle) \
  CALL(vkWaitForFences)
// clang-format on

/// The call of an extension may be used only if that is enabled.
struct Calls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define TH_DECLARE(name) PFN_##name name = nullptr;
  TH_VULKAN_CALLS(TH_DECLARE)
#undef TH_DECLARE

  Calls(PFN_vkGetInstanceProcAddr find, VkInstance instance) {
#define TH_BIND(name) name = reinterpret_cast<PFN_##name>(find(instance, #name));
    TH_VULKAN_CALLS(TH_BIND)
#undef TH_BIND
  }
};

/// What every buffer is made for, on both sides of an opaque fd.
inline constexpr VkBufferUsageFlags buffer_usage =
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
    VK_BUFFER_USAGE_STORAGE_TEXEL_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT |
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;

/// An error that says `what` could not be done, unless `result` is success.
[[nodiscard]] inline Result<> check(VkResult result, std::string_view what) {
  switch (result) {
    case VK_SUCCESS:
      return {};
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return fail(Code::exhausted, "Vulkan has no memory left to ", what);
    case VK_ERROR_INVALID_EXTERNAL_HANDLE:
      return fail(Code::unsupported, "Vulkan cannot ", what, ": the driver refuses the handle");
    case VK_ERROR_DEVICE_LOST:
      return fail(Code::system, "Vulkan cannot ", what, ": the device is lost");
    default:
      return fail(Code::system, "Vulkan cannot ", what, ": VkResult ", static_cast<int>(result));
  }
}

/// It stays loaded.
[[nodiscard]] inline Result<PFN_vkGetInstanceProcAddr> load() {
  void* library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  // Android's name for it.
  if (library == nullptr) library = dlopen("libvulkan.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "vkGetInstanceProcAddr") : nullptr;
  if (entry != nullptr) return reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry);
  return fail(Code::unsupported, "there is no Vulkan loader, libvulkan.so.1 (",
              printable(dlerror()), "). On Debian, install libvulkan1");
}

/// Those of `wanted` that the device has.
[[nodiscard]] inline std::vector<const char*> available(const Calls& vk, VkPhysicalDevice physical,
                                                        std::span<const char* const> wanted) {
  std::uint32_t count = 0;
  vk.vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> all(count);
  vk.vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, all.data());
  std::vector<const char*> found;
  std::ranges::copy_if(wanted, std::back_inserter(found), [&](const char* name) {
    return std::ranges::any_of(
        all, [&](const auto& one) { return std::strcmp(one.extensionName, name) == 0; });
  });
  return found;
}

struct Identity {
  std::string name;
  std::array<std::uint8_t, VK_UUID_SIZE> uuid{};
  std::uint32_t api_version = 0;
};

[[nodiscard]] inline Identity identity_of(const Calls& vk, VkPhysicalDevice physical) {
  VkPhysicalDeviceIDProperties ids{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 about{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &ids};
  vk.vkGetPhysicalDeviceProperties2(physical, &about);
  return {quote(about.properties.deviceName), std::to_array(ids.deviceUUID),
          about.properties.apiVersion};
}

/// An instance, and a device with one queue for compute.
class Device {
 public:
  /// `index` counts the loader's devices. It enables those of `wanted` that the device has.
  [[nodiscard]] static Result<std::unique_ptr<Device>> open(std::uint32_t index,
                                                            std::span<const char* const> wanted) {
    TH_ASSIGN(const PFN_vkGetInstanceProcAddr find, load());
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pEngineName = "tensorheap",
                                        .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo settings{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                        .pApplicationInfo = &application};
    VkInstance instance = VK_NULL_HANDLE;
    const VkResult made = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(
        &settings, nullptr, &instance);
    if (made == VK_ERROR_INCOMPATIBLE_DRIVER) return fail_no_driver();
    TH_TRY(check(made, "make an instance"));
    auto device = std::make_unique<Device>(find, instance);
    TH_TRY(device->choose(index));
    TH_TRY(device->create(wanted));
    return device;
  }

  Device(PFN_vkGetInstanceProcAddr finder, VkInstance made)
      : find(finder), instance(made), vk(finder, made) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    if (device != VK_NULL_HANDLE) {
      vk.vkDeviceWaitIdle(device);
      vk.vkDestroyDevice(device, nullptr);
    }
    vk.vkDestroyInstance(instance, nullptr);
  }

  PFN_vkGetInstanceProcAddr find;
  VkInstance instance;
  Calls vk;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  VkQueue queue = VK_NULL_HANDLE;
  std::vector<const char*> extensions;

 private:
  static Failure fail_no_driver() {
    return fail(Code::unsupported, "the Vulkan loader finds no driver with a device. Install the ",
                "GPU's, or mesa-vulkan-drivers for one that runs on the CPU");
  }

  Result<> choose(std::uint32_t index) {
    std::uint32_t count = 0;
    vk.vkEnumeratePhysicalDevices(instance, &count, nullptr);
    std::vector<VkPhysicalDevice> all(count);
    vk.vkEnumeratePhysicalDevices(instance, &count, all.data());
    if (count == 0) return fail_no_driver();
    if (index >= count) {
      return fail(Code::not_found, "there is no Vulkan device ", index, ": the last is ",
                  count - 1);
    }
    physical = all[index];
    vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
    std::vector<VkQueueFamilyProperties> families(count);
    vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
    for (queue_family = 0; queue_family < count; ++queue_family) {
      if ((families[queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT) != 0) return {};
    }
    return fail(Code::unsupported, "Vulkan device ", index, " has no queue for compute");
  }

  Result<> create(std::span<const char* const> wanted) {
    extensions = available(vk, physical, wanted);
    const float priority = 1;
    const VkDeviceQueueCreateInfo one_queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                            .queueFamilyIndex = queue_family,
                                            .queueCount = 1,
                                            .pQueuePriorities = &priority};
    const VkDeviceCreateInfo settings{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &one_queue,
        .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
        .ppEnabledExtensionNames = extensions.data()};
    TH_TRY(check(vk.vkCreateDevice(physical, &settings, nullptr, &device), "open the device"));
    vk.vkGetDeviceQueue(device, queue_family, 0, &queue);
    return {};
  }
};

/// A buffer for memory of that type of handle, not yet bound.
[[nodiscard]] inline Result<VkBuffer> create_buffer(const Calls& vk, VkDevice device,
                                                    VkExternalMemoryHandleTypeFlags handle_type,
                                                    VkDeviceSize size) {
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = handle_type};
  const VkBufferCreateInfo settings{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                    .pNext = &external,
                                    .size = size,
                                    .usage = buffer_usage};
  VkBuffer buffer = VK_NULL_HANDLE;
  TH_TRY(check(vk.vkCreateBuffer(device, &settings, nullptr, &buffer), "make a buffer"));
  return buffer;
}

[[nodiscard]] inline VkExternalMemoryFeatureFlags buffer_features(
    const Calls& vk, VkPhysicalDevice physical, VkExternalMemoryHandleTypeFlagBits handle_type) {
  const VkPhysicalDeviceExternalBufferInfo asked{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = buffer_usage,
      .handleType = handle_type};
  VkExternalBufferProperties answer{VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  vk.vkGetPhysicalDeviceExternalBufferProperties(physical, &asked, &answer);
  return answer.externalMemoryProperties.externalMemoryFeatures;
}

/// The first of the memory types in `allowed` that has `preferred`, or else the first.
[[nodiscard]] inline std::uint32_t choose_type(const VkPhysicalDeviceMemoryProperties& memory,
                                               std::uint32_t allowed,
                                               VkMemoryPropertyFlags preferred) {
  for (const VkMemoryPropertyFlags flags : {preferred, VkMemoryPropertyFlags{0}}) {
    for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
      if ((allowed >> type & 1) != 0 && (memory.memoryTypes[type].propertyFlags & flags) == flags) {
        return type;
      }
    }
  }
  return 0;
}

}  // namespace tensorheap::vulkan_driver
