// A buffer's memory, and its VkBuffers.
#include "imported.hpp"

#include <sys/stat.h>

#include "memory/memory.hpp"

namespace tensorheap::vulkan::detail {

Result<Route> route_of(const Context& context, const MemoryHandle& buffer) {
  if (!buffer) return fail(Code::closed, "the buffer or frame is empty: it was released or sent");
  const Capabilities& can = capabilities_of(buffer.traits().kind);
  const auto refuse = [&](Code code, const auto&... why) {
    return fail(code, "cannot give buffer ", buffer.id(), " of ", printable(buffer.heap()), " to ",
                context.identity.name, ": ", why...);
  };
  if (can.on_gpu) {
    if (buffer.traits().device_uuid != context.identity.uuid) {
      return refuse(Code::conflict, "it is on GPU ", uuid_text(buffer.traits().device_uuid),
                    ", and that is ", uuid_text(context.identity.uuid));
    }
    if (context.opaque_fds) return Route::opaque_fd;
    return refuse(Code::unsupported, "VK_KHR_external_memory_fd is missing, or not enabled");
  }
  if (!can.mappable) return refuse(Code::unsupported, "the adapter takes no AHardwareBuffer");
  if (can.dma_buf && context.dma_bufs) return Route::dma_buf;
  if (context.host_alignment != 0) return Route::host_pointer;
  return refuse(Code::unsupported, "VK_EXT_external_memory_host is missing, or not enabled",
                context.dma_bufs ? ". Ask for a dma-buf, as buffer_needs() does"
                                 : ", and so is VK_EXT_external_memory_dma_buf");
}

Result<Imported*> Imported::of(const std::shared_ptr<Context>& context,
                               const MemoryHandle& buffer) {
  if (!context || context->closed()) return fail(Code::closed, "the Importer is gone");
  const auto make = [&]() -> Result<std::unique_ptr<Attachment>> {
    TH_ASSIGN(const Route route, route_of(*context, buffer));
    auto imported = std::make_unique<Imported>(context, route);
    if (buffer.heap().starts_with("vulkan:")) imported->stated_type_ = buffer.traits().memory_type;
    if (const Result<> added = imported->add_parts(buffer); !added) {
      return fail(added.error().code, "cannot import buffer ", buffer.id(), " of ",
                  printable(buffer.heap()), " into ", context->identity.name, ": ",
                  added.error().message);
    }
    return imported;
  };
  // Each attachment keeps its context, so no later one can have the same address.
  TH_ASSIGN(Attachment* const found, buffer.attachment(context.get(), make));
  return static_cast<Imported*>(found);
}

VkExternalMemoryHandleTypeFlagBits Imported::handle_type() const {
  if (route_ == Route::dma_buf) return VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT;
  return route_ == Route::opaque_fd ? VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
                                    : VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT;
}

Result<> Imported::add_parts(const MemoryHandle& buffer) {
  if (route_ == Route::host_pointer) {
    TH_ASSIGN(const std::span<std::byte> bytes, buffer.map());
    // A mapping is of whole pages, even if an imported memfd is not.
    const std::uint64_t size = (bytes.size() + page_size() - 1) / page_size() * page_size();
    if ((reinterpret_cast<std::uintptr_t>(bytes.data()) | size) % context_->host_alignment != 0) {
      return fail(Code::conflict, "its address and size must be multiples of ",
                  context_->host_alignment, ". Ask for buffer_needs()");
    }
    return import(parts_.emplace_back(Part{.size = size, .address = bytes.data()}));
  }
  for (std::uint64_t start = 0; start < buffer.capacity(); start += parts_.back().size) {
    TH_ASSIGN(const FdLocation place, buffer.locate(start));
    std::uint64_t size = buffer.capacity() - start;
    if (struct stat status{}; route_ == Route::dma_buf && fstat(place.fd, &status) == 0) {
      size = std::min<std::uint64_t>(size, status.st_size);
    }
    TH_TRY(import(parts_.emplace_back(Part{start, size, place.fd})));
  }
  return {};
}

Result<> Imported::import(Part& part) {
  Context& gpu = *context_;
  TH_ASSIGN(part.buffer,
            vulkan_driver::create_buffer(gpu.vk, gpu.device, handle_type(), part.size));
  objects_.push_back(
      gpu.own([&gpu, made = part.buffer] { gpu.vk.vkDestroyBuffer(gpu.device, made, nullptr); }));
  VkMemoryRequirements required{};
  gpu.vk.vkGetBufferMemoryRequirements(gpu.device, part.buffer, &required);
  if (required.size > part.size) {
    return fail(Code::conflict, "the driver pads its ", part.size, " bytes to ", required.size,
                ". Ask for a size_alignment of ", required.alignment);
  }
  TH_ASSIGN(objects_.emplace_back(), allocate(part, required.memoryTypeBits, VK_NULL_HANDLE));
  return check(gpu.vk.vkBindBufferMemory(gpu.device, part.buffer, part.memory, 0), "bind memory");
}

Result<Context::Owner> Imported::allocate(Part& part, std::uint32_t types, VkImage image) {
  Context& gpu = *context_;
  const VkMemoryDedicatedAllocateInfo dedicated{
      .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO, .image = image};
  const VkImportMemoryHostPointerInfoEXT by_address{
      VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, nullptr, handle_type(), part.address};
  UniqueFd copy;
  if (route_ == Route::host_pointer) {
    VkMemoryHostPointerPropertiesEXT host{VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    TH_TRY(check(
        gpu.vk.vkGetMemoryHostPointerPropertiesEXT(gpu.device, handle_type(), part.address, &host),
        "use the address"));
    types &= host.memoryTypeBits;
  } else {
    TH_ASSIGN(copy, duplicate(part.fd));
  }
  if (route_ == Route::dma_buf) {
    VkMemoryFdPropertiesKHR foreign{VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR};
    TH_TRY(check(gpu.vk.vkGetMemoryFdPropertiesKHR(gpu.device, handle_type(), part.fd, &foreign),
                 "use the dma-buf"));
    types &= foreign.memoryTypeBits;
  }
  if (stated_type_) types &= *stated_type_ < VK_MAX_MEMORY_TYPES ? 1U << *stated_type_ : 0;
  if (types == 0) return fail(Code::unsupported, "none of the device's memory types suits it");
  part.type = vulkan_driver::choose_type(gpu.memory, types,
                                         route_ == Route::host_pointer
                                             ? VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                                             : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  const VkImportMemoryFdInfoKHR by_fd{VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                      image != VK_NULL_HANDLE ? &dedicated : nullptr, handle_type(),
                                      copy.get()};
  const VkMemoryAllocateInfo wanted{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                    copy ? static_cast<const void*>(&by_fd) : &by_address,
                                    part.size, part.type};
  ++gpu.allocations;
  TH_TRY(check(gpu.vk.vkAllocateMemory(gpu.device, &wanted, nullptr, &part.memory),
               copy ? "import the fd"
                    : "import the address, which some drivers do only for writable memory"));
  // The driver has taken the fd over.
  std::ignore = copy.release();
  return gpu.own([&gpu, made = part.memory] { gpu.vk.vkFreeMemory(gpu.device, made, nullptr); });
}

const Imported::Part* Imported::part_at(std::uint64_t offset) const {
  const auto found = std::ranges::find_if(
      parts_, [&](const Part& part) { return offset - part.start < part.size; });
  return found != parts_.end() ? &*found : nullptr;
}

Result<BufferRange> Imported::range_at(std::uint64_t offset) const {
  const Part* part = part_at(offset);
  if (part == nullptr)
    return fail(Code::invalid_argument, "offset ", offset, " is beyond the buffer");
  return BufferRange{part->buffer, offset - part->start, part->start + part->size - offset};
}

void Imported::add_to(Submission& submission) const {
  const bool foreign = route_ == Route::dma_buf && context_->foreign_queue;
  const std::uint32_t outside = foreign ? VK_QUEUE_FAMILY_FOREIGN_EXT : VK_QUEUE_FAMILY_EXTERNAL;
  const std::lock_guard lock(images_mutex_);
  submission.used.push_back(this);
  for (const auto* owners : {&objects_, &image_objects_}) {
    submission.objects.insert(submission.objects.end(), owners->begin(), owners->end());
  }
  for (const Part& part : parts_) {
    submission.buffers.push_back({.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                  .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                  .srcQueueFamilyIndex = context_->queue_family,
                                  .dstQueueFamilyIndex = outside,
                                  .buffer = part.buffer,
                                  .size = VK_WHOLE_SIZE});
  }
  for (const PlaneImage& plane : images_) {
    submission.images.push_back({.sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
                                 .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                 .oldLayout = VK_IMAGE_LAYOUT_GENERAL,
                                 .newLayout = VK_IMAGE_LAYOUT_GENERAL,
                                 .srcQueueFamilyIndex = context_->queue_family,
                                 .dstQueueFamilyIndex = outside,
                                 .image = plane.image,
                                 .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}});
  }
}

}  // namespace tensorheap::vulkan::detail
