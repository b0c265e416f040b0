#include "imported.hpp"
#include "memory/memory.hpp"

namespace tensorheap::vulkan {
namespace {

Result<PFN_vkGetInstanceProcAddr> given_or_loaded(PFN_vkGetInstanceProcAddr given) {
  return given != nullptr ? given : vulkan_driver::load();
}

}  // namespace

Result<std::vector<const char*>> useful_extensions(VkInstance instance, VkPhysicalDevice physical,
                                                   PFN_vkGetInstanceProcAddr get_instance_proc) {
  TH_ASSIGN(const auto find, given_or_loaded(get_instance_proc));
  return vulkan_driver::available({find, instance}, physical, detail::wanted_extensions);
}

Result<OwnDevice> OwnDevice::open(std::uint32_t index) {
  TH_ASSIGN(auto gpu, vulkan_driver::Device::open(index, detail::wanted_extensions));
  OwnDevice own;
  own.info_ = {gpu->instance,     gpu->physical,   gpu->device,
               gpu->queue_family, gpu->extensions, gpu->find};
  own.queue_ = gpu->queue;
  own.owner_ = std::move(gpu);
  return own;
}

Result<Importer> Importer::create(const DeviceInfo& device) {
  if (device.instance == VK_NULL_HANDLE || device.physical == VK_NULL_HANDLE ||
      device.device == VK_NULL_HANDLE) {
    return fail(Code::invalid_argument,
                "an Importer needs an instance, a physical device and a device");
  }
  TH_ASSIGN(const auto find, given_or_loaded(device.get_instance_proc));
  if (find(device.instance, "vkGetPhysicalDeviceProperties2") == nullptr) {
    return fail(Code::unsupported, "the instance must be of Vulkan 1.1 or later");
  }
  auto context = std::make_shared<detail::Context>(device, find);
  if (!context->opaque_fds && context->host_alignment == 0) {
    return fail(Code::unsupported, context->identity.name, " can import no memory: neither ",
                "VK_KHR_external_memory_fd nor VK_EXT_external_memory_host is enabled. See ",
                "useful_extensions()");
  }
  return Importer(std::move(context));
}

Importer& Importer::operator=(Importer&& other) noexcept {
  const Importer old(std::exchange(context_, std::move(other.context_)));
  return *this;
}

Importer::~Importer() {
  if (context_) context_->close();
}

Needs Importer::buffer_needs() const {
  if (!context_) return {};
  // A need is a must, and many machines have no heap of dma-bufs.
  if (context_->host_alignment == 0) return {.dma_buf = context_->dma_bufs};
  // Every buffer is of whole pages. Saying so would also move its planes, which a camera cannot do.
  if (context_->host_alignment <= page_size()) return {};
  const auto alignment = static_cast<std::uint32_t>(context_->host_alignment);
  return {.address_alignment = alignment, .size_alignment = alignment};
}

Needs Importer::image_needs() const {
  if (!context_) return {};
  const Needs of_buffers = buffer_needs();
  Needs needs = detail::linear_image_needs(*context_);
  needs.dma_buf = of_buffers.dma_buf;
  needs.address_alignment = std::max(needs.address_alignment, of_buffers.address_alignment);
  needs.size_alignment = std::max(needs.size_alignment, of_buffers.size_alignment);
  return needs;
}

Result<Route> Importer::route(const MemoryHandle& buffer) const {
  if (!context_) return fail(Code::closed, "the Importer was moved from");
  return detail::route_of(*context_, buffer);
}

Result<BufferRange> Importer::buffer(const MemoryHandle& buffer, std::uint64_t offset) const {
  TH_ASSIGN(const auto* const imported, detail::Imported::of(context_, buffer));
  return imported->range_at(offset);
}

Result<std::vector<PlaneImage>> Importer::images(const MemoryHandle& buffer,
                                                 VkImageUsageFlags usage) const {
  TH_ASSIGN(auto* const imported, detail::Imported::of(context_, buffer));
  if (const auto* image = std::get_if<Image>(&buffer.layout()))
    return imported->images(*image, usage);
  return fail(Code::layout_mismatch, to_string(buffer.layout()), " is no image. Use buffer()");
}

Result<Work> Importer::begin(VkCommandBuffer commands) const {
  if (!context_) return fail(Code::closed, "the Importer was moved from");
  Work work;
  work.context_ = context_;
  work.submission_ = std::make_shared<detail::Submission>();
  work.commands_ = commands;
  return work;
}

std::uint64_t Importer::allocations() const { return context_ ? context_->allocations.load() : 0; }

}  // namespace tensorheap::vulkan
