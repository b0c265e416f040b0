#include "video.hpp"

#include <algorithm>
#include <array>

#include "error/fail.hpp"

namespace tensorheap::gst {
namespace {

using FormatPair = std::pair<std::string_view, GstVideoFormat>;
constexpr auto format_pairs = std::to_array<FormatPair>({
    {"NV12", GST_VIDEO_FORMAT_NV12},   {"NV21", GST_VIDEO_FORMAT_NV21},
    {"NV16", GST_VIDEO_FORMAT_NV16},   {"I420", GST_VIDEO_FORMAT_I420},
    {"YV12", GST_VIDEO_FORMAT_YV12},   {"P010", GST_VIDEO_FORMAT_P010_10LE},
    {"YUYV", GST_VIDEO_FORMAT_YUY2},   {"UYVY", GST_VIDEO_FORMAT_UYVY},
    {"GRAY8", GST_VIDEO_FORMAT_GRAY8}, {"GRAY16", GST_VIDEO_FORMAT_GRAY16_LE},
    {"RGB", GST_VIDEO_FORMAT_RGB},     {"BGR", GST_VIDEO_FORMAT_BGR},
    {"RGBA", GST_VIDEO_FORMAT_RGBA},   {"BGRA", GST_VIDEO_FORMAT_BGRA},
    {"ARGB", GST_VIDEO_FORMAT_ARGB},   {"ABGR", GST_VIDEO_FORMAT_ABGR},
    {"RGBX", GST_VIDEO_FORMAT_RGBx},   {"BGRX", GST_VIDEO_FORMAT_BGRx},
    {"XRGB", GST_VIDEO_FORMAT_xRGB},   {"XBGR", GST_VIDEO_FORMAT_xBGR},
});

std::string_view name_of(GstVideoFormat format) {
  const auto* pair = std::ranges::find(format_pairs, format, &FormatPair::second);
  return pair != format_pairs.end() ? pair->first : "";
}

GstVideoFormat format_of(const Image& image) {
  const auto* pair = std::ranges::find(format_pairs, image.format, &FormatPair::first);
  return pair != format_pairs.end() ? pair->second : GST_VIDEO_FORMAT_UNKNOWN;
}

Image with_planes(const GstVideoInfo& info, const gsize* offsets, const gint* strides) {
  Image image{std::string(name_of(info.finfo->format)), static_cast<std::uint32_t>(info.width),
              static_cast<std::uint32_t>(info.height)};
  for (guint plane = 0; plane < info.finfo->n_planes; ++plane) {
    image.planes.push_back({offsets[plane], static_cast<std::uint64_t>(strides[plane])});
  }
  return image;
}

}  // namespace

std::optional<GstVideoInfo> image_info(const GstCaps* caps) {
  GstVideoInfo info;
  if (caps == nullptr || !gst_caps_is_fixed(caps) ||
      !gst_structure_has_name(gst_caps_get_structure(caps, 0), "video/x-raw") ||
      !gst_video_info_from_caps(&info, caps) || name_of(info.finfo->format).empty() ||
      info.interlace_mode == GST_VIDEO_INTERLACE_MODE_ALTERNATE) {
    return std::nullopt;
  }
  return info;
}

Image image_of(const GstVideoInfo& info) { return with_planes(info, info.offset, info.stride); }

Image image_in(GstBuffer* buffer, const GstVideoInfo& info) {
  const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
  return meta != nullptr ? with_planes(info, meta->offset, meta->stride) : image_of(info);
}

Image without_planes(Image image) {
  image.planes.clear();
  return image;
}

Result<> describe_image(const Image& image, GstStructure* structure) {
  const GstVideoFormat format = format_of(image);
  if (format == GST_VIDEO_FORMAT_UNKNOWN || image.modifier != 0 || byte_size(image) > G_MAXINT) {
    return fail(Code::unsupported, "GStreamer cannot describe this ", to_string(image),
                " image: it must be linear and under 2 GiB");
  }
  gst_structure_set_name(structure, "video/x-raw");
  gst_structure_set(structure, "format", G_TYPE_STRING, gst_video_format_to_string(format), "width",
                    G_TYPE_INT, image.width, "height", G_TYPE_INT, image.height, nullptr);
  if (!gst_structure_has_field(structure, "framerate")) {
    gst_structure_set(structure, "framerate", GST_TYPE_FRACTION, 0, 1, nullptr);
  }
  return {};
}

void add_video_meta(GstBuffer* buffer, const Image& image) {
  std::array<gsize, GST_VIDEO_MAX_PLANES> offsets{};
  std::array<gint, GST_VIDEO_MAX_PLANES> strides{};
  for (std::size_t plane = 0; plane < image.planes.size(); ++plane) {
    offsets[plane] = image.planes[plane].offset;
    strides[plane] = static_cast<gint>(image.planes[plane].stride);
  }
  gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, format_of(image), image.width,
                                 image.height, static_cast<guint>(image.planes.size()),
                                 offsets.data(), strides.data());
}

Result<> copy_pixels(const GstVideoInfo& info, GstBuffer* from, GstBuffer* to) {
  GstVideoFrame source;
  GstVideoFrame target;
  bool copied = false;
  if (gst_video_frame_map(&source, &info, from, GST_MAP_READ)) {
    if (gst_video_frame_map(&target, &info, to, GST_MAP_WRITE)) {
      copied = gst_video_frame_copy(&target, &source);
      gst_video_frame_unmap(&target);
    }
    gst_video_frame_unmap(&source);
  }
  if (copied) return {};
  return fail(Code::layout_mismatch, "cannot read a buffer of ", gst_buffer_get_size(from),
              " bytes as ", to_string(image_of(info)));
}

}  // namespace tensorheap::gst
