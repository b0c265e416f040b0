// GStreamer's raw video as our images, and back.
#pragma once

#include <gst/video/video.h>

#include <optional>

#include "plugin.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::gst {

/// Unset unless `caps` are raw video in a format that an Image can have. For DMA_DRM it has the
/// format that the fourcc names.
[[nodiscard]] std::optional<GstVideoInfo> image_info(const GstCaps* caps);
/// The DRM modifier of DMA_DRM caps; else 0.
[[nodiscard]] std::uint64_t modifier_of(const GstCaps* caps);
[[nodiscard]] bool has_dma_buf_feature(const GstCaps* caps);

/// With the planes of `info`.
[[nodiscard]] Image image_of(const GstVideoInfo& info);
/// With the planes of the GstVideoMeta of `buffer`, if it has one.
[[nodiscard]] Image image_in(GstBuffer* buffer, const GstVideoInfo& info);
/// Format, size and color alone, so that the needs decide the planes.
[[nodiscard]] Image without_planes(Image image);

/// Sets the media type, format and size in `structure`, and the colorimetry if it has none.
Result<> describe_image(const Image& image, GstStructure* structure);
/// The ways to offer `image`, whose `plain` caps describe_image() has made. A dma-buf can also be
/// memory:DMABuf, as DMA_DRM or in the way from before GStreamer 1.24. Tiles can only be DMA_DRM.
[[nodiscard]] Owned<GstCaps> offers_for(const Image& image, const GstCaps* plain, bool is_dma_buf);

/// `image` has passed describe_image(), or is from image_of().
void add_video_meta(GstBuffer* buffer, const Image& image, bool as_dma_drm = false);

/// Copies the pixels, minding the GstVideoMeta of each.
Result<> copy_pixels(const GstVideoInfo& info, GstBuffer* from, GstBuffer* to);

}  // namespace tensorheap::gst
