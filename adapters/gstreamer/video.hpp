// GStreamer's raw video as our images, and back.
#pragma once

#include <gst/video/video.h>

#include <optional>

#include "plugin.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::gst {

/// Unset unless `caps` are raw video in a format that an Image can have.
[[nodiscard]] std::optional<GstVideoInfo> image_info(const GstCaps* caps);

/// With the planes of `info`.
[[nodiscard]] Image image_of(const GstVideoInfo& info);
/// With the planes of the GstVideoMeta of `buffer`, if it has one.
[[nodiscard]] Image image_in(GstBuffer* buffer, const GstVideoInfo& info);
/// Format and size alone, so that the needs decide the planes.
[[nodiscard]] Image without_planes(Image image);

/// Sets the media type, format and size in `structure`.
Result<> describe_image(const Image& image, GstStructure* structure);

/// `image` has passed describe_image(), or is from image_of().
void add_video_meta(GstBuffer* buffer, const Image& image);

/// Copies the pixels, minding the GstVideoMeta of each.
Result<> copy_pixels(const GstVideoInfo& info, GstBuffer* from, GstBuffer* to);

}  // namespace tensorheap::gst
