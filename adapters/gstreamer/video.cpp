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
    {"NV24", GST_VIDEO_FORMAT_NV24},   {"RGB565", GST_VIDEO_FORMAT_RGB16},
});

std::string_view name_of(GstVideoFormat format) {
  const auto* pair = std::ranges::find(format_pairs, format, &FormatPair::second);
  return pair != format_pairs.end() ? pair->first : "";
}

GstVideoFormat format_of(const Image& image) {
  const auto* pair = std::ranges::find(format_pairs, image.format, &FormatPair::first);
  return pair != format_pairs.end() ? pair->second : GST_VIDEO_FORMAT_UNKNOWN;
}

struct ColorNames {
  Color color;
  GstVideoColorMatrix matrix;
  const char* colorimetry;
};
constexpr auto color_names = std::to_array<ColorNames>({
    {Color::bt601, GST_VIDEO_COLOR_MATRIX_BT601, GST_VIDEO_COLORIMETRY_BT601},
    {Color::bt709, GST_VIDEO_COLOR_MATRIX_BT709, GST_VIDEO_COLORIMETRY_BT709},
    {Color::bt2020, GST_VIDEO_COLOR_MATRIX_BT2020, GST_VIDEO_COLORIMETRY_BT2020},
});

// DMA_DRM is read and written as text, so that one binary serves GStreamer before and after 1.24.
constexpr const char* dma_drm = "DMA_DRM";
constexpr const char* dma_buf_feature = "memory:DMABuf";

/// "NV12", or "NV12:0x0100000000000002". Empty unless the format is DMA_DRM.
std::string drm_format_of(const GstCaps* caps) {
  const GstStructure* fields = gst_caps_get_structure(caps, 0);
  const char* text = gst_structure_get_string(fields, "drm-format");
  const bool is_drm = g_strcmp0(gst_structure_get_string(fields, "format"), dma_drm) == 0;
  return is_drm && text != nullptr ? text : "";
}

std::string fourcc_text(const PixelFormat& format) {
  std::string text;
  for (int shift = 0; shift < 32; shift += 8) text += static_cast<char>(format.drm_fourcc >> shift);
  return text;
}

Image with_planes(const GstVideoInfo& info, const gsize* offsets, const gint* strides) {
  Image image{std::string(name_of(info.finfo->format)), static_cast<std::uint32_t>(info.width),
              static_cast<std::uint32_t>(info.height)};
  if (GST_VIDEO_INFO_IS_YUV(&info)) {
    const auto* names =
        std::ranges::find(color_names, info.colorimetry.matrix, &ColorNames::matrix);
    if (names != color_names.end()) image.color = names->color;
    image.full_range = info.colorimetry.range == GST_VIDEO_COLOR_RANGE_0_255;
  }
  for (guint plane = 0; plane < info.finfo->n_planes; ++plane) {
    image.planes.push_back({offsets[plane], static_cast<std::uint64_t>(strides[plane])});
  }
  return image;
}

}  // namespace

std::optional<GstVideoInfo> image_info(const GstCaps* caps) {
  if (caps == nullptr || !gst_caps_is_fixed(caps) ||
      !gst_structure_has_name(gst_caps_get_structure(caps, 0), "video/x-raw")) {
    return std::nullopt;
  }
  const Owned<GstCaps> plain(gst_caps_copy(caps));
  if (std::string code = drm_format_of(caps); !code.empty()) {
    code = code.substr(0, code.find(':'));
    code.resize(4, ' ');
    const auto found = std::ranges::find(pixel_formats(), code, fourcc_text);
    if (found == pixel_formats().end()) return std::nullopt;
    const GstVideoFormat format = format_of({std::string(found->name)});
    if (format == GST_VIDEO_FORMAT_UNKNOWN) return std::nullopt;
    gst_caps_set_simple(plain.get(), "format", G_TYPE_STRING, gst_video_format_to_string(format),
                        nullptr);
  }
  GstVideoInfo info;
  if (!gst_video_info_from_caps(&info, plain.get()) || name_of(info.finfo->format).empty() ||
      info.interlace_mode == GST_VIDEO_INTERLACE_MODE_ALTERNATE) {
    return std::nullopt;
  }
  return info;
}

std::uint64_t modifier_of(const GstCaps* caps) {
  const std::string text = drm_format_of(caps);
  const std::size_t colon = text.find(':');
  return colon == std::string::npos ? 0 : g_ascii_strtoull(&text[colon + 1], nullptr, 16);
}

bool has_dma_buf_feature(const GstCaps* caps) {
  return caps != nullptr && gst_caps_get_size(caps) > 0 &&
         gst_caps_features_contains(gst_caps_get_features(caps, 0), dma_buf_feature);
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
  if (format == GST_VIDEO_FORMAT_UNKNOWN || byte_size(image) > G_MAXINT) {
    return fail(Code::unsupported, "GStreamer cannot describe this ", to_string(image),
                " image: it must be raw video, which Bayer is not, and under 2 GiB");
  }
  gst_structure_set_name(structure, "video/x-raw");
  gst_structure_set(structure, "format", G_TYPE_STRING, gst_video_format_to_string(format), "width",
                    G_TYPE_INT, image.width, "height", G_TYPE_INT, image.height, nullptr);
  if (!gst_structure_has_field(structure, "framerate")) {
    gst_structure_set(structure, "framerate", GST_TYPE_FRACTION, 0, 1, nullptr);
  }
  const auto* names = std::ranges::find(color_names, image.color, &ColorNames::color);
  if (names != color_names.end() && !gst_structure_has_field(structure, "colorimetry") &&
      GST_VIDEO_FORMAT_INFO_IS_YUV(gst_video_format_get_info(format))) {
    GstVideoColorimetry colorimetry{};
    gst_video_colorimetry_from_string(&colorimetry, names->colorimetry);
    if (image.full_range) colorimetry.range = GST_VIDEO_COLOR_RANGE_0_255;
    const Owned<gchar> text(gst_video_colorimetry_to_string(&colorimetry));
    gst_structure_set(structure, "colorimetry", G_TYPE_STRING, text.get(), nullptr);
  }
  return {};
}

Owned<GstCaps> offers_for(const Image& image, const GstCaps* plain, bool is_dma_buf) {
  Owned<GstCaps> offers(image.modifier == 0 ? gst_caps_copy(plain) : gst_caps_new_empty());
  const auto offer_dma_buf = [&] {
    GstStructure* fields = gst_structure_copy(gst_caps_get_structure(plain, 0));
    gst_caps_append_structure_full(offers.get(), fields,
                                   gst_caps_features_from_string(dma_buf_feature));
    return fields;
  };
  if (!is_dma_buf) return offers;
  std::string code = fourcc_text(**find_format(image.format));
  if (image.modifier != 0) {
    code += Owned<gchar>(g_strdup_printf(":0x%016" G_GINT64_MODIFIER "x", image.modifier)).get();
  }
  gst_structure_set(offer_dma_buf(), "format", G_TYPE_STRING, dma_drm, "drm-format", G_TYPE_STRING,
                    code.c_str(), nullptr);
  if (image.modifier == 0) offer_dma_buf();
  return offers;
}

void add_video_meta(GstBuffer* buffer, const Image& image, bool as_dma_drm) {
  GstVideoFormat format =
      as_dma_drm ? gst_video_format_from_string(dma_drm) : GST_VIDEO_FORMAT_UNKNOWN;
  if (format == GST_VIDEO_FORMAT_UNKNOWN) format = format_of(image);
  std::array<gsize, GST_VIDEO_MAX_PLANES> offsets{};
  std::array<gint, GST_VIDEO_MAX_PLANES> strides{};
  for (std::size_t plane = 0; plane < image.planes.size(); ++plane) {
    offsets[plane] = image.planes[plane].offset;
    strides[plane] = static_cast<gint>(image.planes[plane].stride);
  }
  gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, format, image.width,
                                 image.height, static_cast<guint>(image.planes.size()),
                                 offsets.data(), strides.data());
}

Result<> copy_pixels(const GstVideoInfo& info, GstBuffer* from, GstBuffer* to) {
  // GStreamer maps no buffer whose meta says DMA_DRM, so the same memory gets a meta of its own.
  Owned<GstBuffer> plain;
  if (const GstVideoMeta* meta = gst_buffer_get_video_meta(from);
      meta != nullptr && meta->format != info.finfo->format) {
    plain.reset(gst_buffer_copy_region(from, GST_BUFFER_COPY_MEMORY, 0, static_cast<gsize>(-1)));
    add_video_meta(plain.get(), image_in(from, info));
    from = plain.get();
  }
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
