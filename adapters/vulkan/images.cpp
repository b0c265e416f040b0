// A buffer's planes as images. One for each plane works on every driver, while formats of several
// planes need a sampler conversion and are often refused for imported memory.
#include <bit>

#include "imported.hpp"

namespace tensorheap::vulkan::detail {
namespace {

VkFormat format_of(const Image& image, const PlaneGeometry& plane) {
  if (image.format == "RGB565") return VK_FORMAT_R5G6B5_UNORM_PACK16;
  if (image.format == "BGR") return VK_FORMAT_B8G8R8_UNORM;
  if (image.format == "BGRA" || image.format == "BGRX") return VK_FORMAT_B8G8R8A8_UNORM;
  if (plane.sample == DType::uint16) {
    return plane.channels == 1 ? VK_FORMAT_R16_UNORM : VK_FORMAT_R16G16_UNORM;
  }
  // For any other order, the channels are the bytes as they lie.
  constexpr std::array by_channels = {VK_FORMAT_R8_UNORM, VK_FORMAT_R8G8_UNORM,
                                      VK_FORMAT_R8G8B8_UNORM, VK_FORMAT_R8G8B8A8_UNORM};
  return by_channels.at(plane.channels - 1);
}

VkImageCreateInfo describe(VkFormat format, VkExtent2D extent, VkImageUsageFlags usage) {
  return {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
          .imageType = VK_IMAGE_TYPE_2D,
          .format = format,
          .extent = {extent.width, extent.height, 1},
          .mipLevels = 1,
          .arrayLayers = 1,
          .samples = VK_SAMPLE_COUNT_1_BIT,
          .tiling = VK_IMAGE_TILING_LINEAR,
          .usage = usage};
}

Result<Context::Owner> create(Context& gpu, const VkImageCreateInfo& settings, VkImage& image) {
  TH_TRY(check(gpu.vk.vkCreateImage(gpu.device, &settings, nullptr, &image), "make an image"));
  return gpu.own([&gpu, image] { gpu.vk.vkDestroyImage(gpu.device, image, nullptr); });
}

VkSubresourceLayout linear_layout(const Context& gpu, VkImage image) {
  const VkImageSubresource whole{VK_IMAGE_ASPECT_COLOR_BIT};
  VkSubresourceLayout layout{};
  gpu.vk.vkGetImageSubresourceLayout(gpu.device, image, &whole, &layout);
  return layout;
}

/// What the driver can do with imported memory as such an image; 0 if it cannot make one.
VkExternalMemoryFeatureFlags image_features(const Context& gpu, const VkImageCreateInfo& settings,
                                            VkExternalMemoryHandleTypeFlagBits handle_type,
                                            std::uint64_t modifier) {
  const VkPhysicalDeviceImageDrmFormatModifierInfoEXT tiles{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_IMAGE_DRM_FORMAT_MODIFIER_INFO_EXT, nullptr, modifier};
  const VkPhysicalDeviceExternalImageFormatInfo external{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_IMAGE_FORMAT_INFO,
      settings.tiling == VK_IMAGE_TILING_LINEAR ? nullptr : &tiles, handle_type};
  const VkPhysicalDeviceImageFormatInfo2 asked{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_IMAGE_FORMAT_INFO_2,
      &external,
      settings.format,
      settings.imageType,
      settings.tiling,
      settings.usage};
  VkExternalImageFormatProperties memory{VK_STRUCTURE_TYPE_EXTERNAL_IMAGE_FORMAT_PROPERTIES};
  VkImageFormatProperties2 answer{VK_STRUCTURE_TYPE_IMAGE_FORMAT_PROPERTIES_2, &memory};
  const VkExtent3D& most = answer.imageFormatProperties.maxExtent;
  if (gpu.vk.vkGetPhysicalDeviceImageFormatProperties2(gpu.physical, &asked, &answer) !=
          VK_SUCCESS ||
      settings.extent.width > most.width || settings.extent.height > most.height) {
    return 0;
  }
  return memory.externalMemoryProperties.externalMemoryFeatures;
}

}  // namespace

Needs linear_image_needs(Context& context) {
  VkImage image = VK_NULL_HANDLE;
  const auto owner =
      create(context, describe(VK_FORMAT_R8_UNORM, {1, 1}, VK_IMAGE_USAGE_TRANSFER_SRC_BIT), image);
  if (!owner) return {};
  const VkSubresourceLayout layout = linear_layout(context, image);
  VkMemoryRequirements required{};
  context.vk.vkGetImageMemoryRequirements(context.device, image, &required);
  return {.address_alignment = static_cast<std::uint32_t>(required.alignment),
          .size_alignment = static_cast<std::uint32_t>(required.alignment),
          .stride_alignment = static_cast<std::uint32_t>(layout.rowPitch),
          .height_alignment =
              static_cast<std::uint32_t>(std::bit_floor(layout.size / layout.rowPitch))};
}

Result<std::vector<PlaneImage>> Imported::images(const Image& image, VkImageUsageFlags usage) {
  const std::lock_guard lock(images_mutex_);
  if (images_of_.first == image && images_of_.second == usage) return images_;
  std::vector<PlaneImage> made;
  std::vector<Context::Owner> owners;
  for (const PlaneGeometry& plane : plane_geometry(image)) {
    const auto one = make_image(image, plane, usage, owners);
    if (!one) {
      return fail(one.error().code, "cannot make an image of plane ", made.size(), " of ",
                  to_string(image), " on ", context_->identity.name, ": ", one.error().message);
    }
    made.push_back(*one);
  }
  images_of_ = {image, usage};
  image_objects_ = std::move(owners);
  return images_ = std::move(made);
}

Result<PlaneImage> Imported::make_image(const Image& image, const PlaneGeometry& plane,
                                        VkImageUsageFlags usage,
                                        std::vector<Context::Owner>& owners) {
  Context& gpu = *context_;
  const bool states_layout = route_ == Route::dma_buf && gpu.modifiers;
  if (image.modifier != 0 && !states_layout) {
    return fail(Code::unsupported,
                "a modifier takes a dma-buf and VK_EXT_image_drm_format_modifier");
  }
  if (plane.rows * plane.columns == 0) return fail(Code::invalid_argument, "it has no pixels");
  Part part = *part_at(plane.offset);
  const VkExtent2D visible{static_cast<std::uint32_t>(plane.columns),
                           static_cast<std::uint32_t>(plane.rows)};
  PlaneImage made{VK_NULL_HANDLE, format_of(image, plane), visible, visible};

  const VkSubresourceLayout stated{.offset = plane.offset - part.start, .rowPitch = plane.stride};
  const VkImageDrmFormatModifierExplicitCreateInfoEXT tiles{
      VK_STRUCTURE_TYPE_IMAGE_DRM_FORMAT_MODIFIER_EXPLICIT_CREATE_INFO_EXT, nullptr, image.modifier,
      1, &stated};
  const VkExternalMemoryImageCreateInfo external{
      VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMAGE_CREATE_INFO, states_layout ? &tiles : nullptr,
      handle_type()};
  VkImageCreateInfo settings = describe(made.format, visible, usage);
  settings.pNext = &external;
  if (states_layout) settings.tiling = VK_IMAGE_TILING_DRM_FORMAT_MODIFIER_EXT;
  const auto features = image_features(gpu, settings, handle_type(), image.modifier);
  if ((features & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT) == 0) {
    return fail(Code::unsupported, "the driver imports none of VkFormat ",
                static_cast<int>(made.format), " with this size, usage and modifier. Use buffer()");
  }
  TH_ASSIGN(owners.emplace_back(), create(gpu, settings, made.image));
  if (!states_layout && linear_layout(gpu, made.image).rowPitch < plane.stride) {
    // The driver chooses the stride from the width, so the padding becomes pixels.
    made.extent.width =
        static_cast<std::uint32_t>(plane.stride / (plane.row_bytes() / plane.columns));
    settings.extent.width = made.extent.width;
    TH_ASSIGN(owners.back(), create(gpu, settings, made.image));
  }
  VkMemoryRequirements required{};
  gpu.vk.vkGetImageMemoryRequirements(gpu.device, made.image, &required);
  const VkDeviceSize offset = states_layout ? 0 : stated.offset;
  if ((!states_layout && linear_layout(gpu, made.image).rowPitch != plane.stride) ||
      offset % required.alignment != 0 || offset + required.size > part.size) {
    return fail(Code::conflict, "its stride, ", plane.stride, ", its offset, ", plane.offset,
                ", or the room after it does not suit the driver. Ask for image_needs()");
  }
  if ((features & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT) != 0 ||
      (required.memoryTypeBits >> part.type & 1) == 0) {
    if (!states_layout) return fail(Code::unsupported, "the driver wants memory of its own for it");
    TH_ASSIGN(owners.emplace_back(), allocate(part, required.memoryTypeBits, made.image));
  }
  TH_TRY(
      check(gpu.vk.vkBindImageMemory(gpu.device, made.image, part.memory, offset), "bind memory"));
  return made;
}

}  // namespace tensorheap::vulkan::detail
