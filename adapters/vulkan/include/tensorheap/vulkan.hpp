// Buffers and frames as Vulkan's buffers and images, on the application's own device. Each buffer
// is imported once, and never copied. It needs Vulkan 1.1.
#pragma once

#include <vulkan/vulkan_core.h>

#include <memory>
#include <span>
#include <vector>

#include "tensorheap/publisher.hpp"

namespace tensorheap::vulkan {

namespace detail {
class Context;
struct Submission;
}  // namespace detail

/// All borrowed. They must outlive the Importer.
struct DeviceInfo {
  VkInstance instance = VK_NULL_HANDLE;
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  /// Of the queues that will use the memory.
  std::uint32_t queue_family = 0;
  /// The device extensions that are enabled. See useful_extensions().
  std::vector<const char*> extensions;
  /// Null: that of libvulkan.so.1.
  PFN_vkGetInstanceProcAddr get_instance_proc = nullptr;
};

/// Those that the adapter can use and the device has. Enable them all.
[[nodiscard]] Result<std::vector<const char*>> useful_extensions(
    VkInstance instance, VkPhysicalDevice physical,
    PFN_vkGetInstanceProcAddr get_instance_proc = nullptr);

/// For a program that has no device yet: an instance, a device and one queue for compute.
class OwnDevice {
 public:
  /// `index` counts the loader's devices, as the N of the heap `vulkan:N` does.
  [[nodiscard]] static Result<OwnDevice> open(std::uint32_t index = 0);
  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  [[nodiscard]] VkQueue queue() const { return queue_; }

 private:
  std::shared_ptr<void> owner_;
  DeviceInfo info_;
  VkQueue queue_ = VK_NULL_HANDLE;
};

/// How memory comes to the device.
enum class Route : std::uint32_t { dma_buf, host_pointer, opaque_fd };

/// From some byte of a buffer to the end of the fd that has it. It serves for storage, uniforms,
/// texels and transfers.
struct BufferRange {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceSize size = 0;
};

/// One plane of an image, in VK_IMAGE_LAYOUT_GENERAL. NV12 is an R8 image and an R8G8 one.
struct PlaneImage {
  VkImage image = VK_NULL_HANDLE;
  VkFormat format = VK_FORMAT_UNDEFINED;
  /// Wider than `visible` if the driver could match the stride in no other way.
  VkExtent2D extent{};
  VkExtent2D visible{};
};

/// The application's own part in a submission.
struct Semaphores {
  std::span<const VkSemaphore> waits;
  std::span<const VkSemaphore> signals;
};

/// One submission that uses buffers or frames. It has the device wait for their fences, takes them
/// over from other processes and devices, and hands them back. Use it from one thread at a time.
class Work {
 public:
  Work() = default;

  /// Call these before recording the commands that use the memory. They cover its buffer, and the
  /// images that it has so far. A frame's sync_file becomes a semaphore. Any other fence, or any on
  /// a driver that imports none, is waited for here, for up to `timeout`.
  Result<> use(const Frame& frame, Timeout timeout = forever);
  Result<> use(const MemoryHandle& buffer);

  /// Ends the command buffer, and submits it.
  Result<> submit(VkQueue queue, const Semaphores& own = {});

  /// For SendOptions::fence and Frame::release(), each time a new fd. It is empty if the work is
  /// done. A driver that exports no sync_file is waited for here.
  [[nodiscard]] Result<UniqueFd> fence();
  /// Without a fence, hold the frames until this says so. It never waits.
  [[nodiscard]] Result<bool> done() const;
  Result<> wait(Timeout timeout = forever) const;

 private:
  friend class Importer;
  [[nodiscard]] Result<> check(bool submitted) const;

  std::shared_ptr<detail::Context> context_;
  std::shared_ptr<detail::Submission> submission_;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
};

/// Any thread may use it. Destroy it before the device: it waits for its Work, and destroys all
/// that it has made. A buffer that goes earlier waits likewise, and takes its own objects with it.
class Importer {
 public:
  [[nodiscard]] static Result<Importer> create(const DeviceInfo& device);
  Importer(Importer&& other) noexcept = default;
  Importer& operator=(Importer&& other) noexcept;
  ~Importer();

  /// What to allocate, publish or subscribe with, so that buffer() works.
  [[nodiscard]] Needs buffer_needs() const;
  /// The same for images().
  [[nodiscard]] Needs image_needs() const;

  /// A GPU heap's memory comes as an opaque fd, a dma-buf as that if the device can, and the rest
  /// by its address. The error names the extension that is lacking.
  [[nodiscard]] Result<Route> route(const MemoryHandle& buffer) const;
  /// The VkBuffer that has the byte at `offset`. There are several only with an fd for each plane.
  /// A frame or buffer that is not writable() must not be written.
  [[nodiscard]] Result<BufferRange> buffer(const MemoryHandle& buffer,
                                           std::uint64_t offset = 0) const;
  /// An image for each plane, with the layout's strides and modifier. They are made again when the
  /// usage or a frame's size changes.
  [[nodiscard]] Result<std::vector<PlaneImage>> images(
      const MemoryHandle& buffer, VkImageUsageFlags usage = VK_IMAGE_USAGE_SAMPLED_BIT) const;

  /// `commands` is being recorded, and must not be reused before the work is done.
  [[nodiscard]] Result<Work> begin(VkCommandBuffer commands) const;

  /// How often it has called vkAllocateMemory.
  [[nodiscard]] std::uint64_t allocations() const;

 private:
  explicit Importer(std::shared_ptr<detail::Context> context) : context_(std::move(context)) {}
  std::shared_ptr<detail::Context> context_;
};

}  // namespace tensorheap::vulkan
