// Element types and pixel formats, as data.
#include <algorithm>
#include <array>

#include "error/fail.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap {
namespace {

struct DTypeRow {
  std::string_view name;
  std::size_t size;
};

// Indexed by DType.
constexpr auto dtype_rows = std::to_array<DTypeRow>({{"unknown", 0},       {"uint8", 1},
                                                     {"int8", 1},          {"uint16", 2},
                                                     {"int16", 2},         {"uint32", 4},
                                                     {"int32", 4},         {"uint64", 8},
                                                     {"int64", 8},         {"float16", 2},
                                                     {"bfloat16", 2},      {"float32", 4},
                                                     {"float64", 8},       {"bool", 1},
                                                     {"complex64", 8},     {"complex128", 16},
                                                     {"float8_e4m3fn", 1}, {"float8_e4m3fnuz", 1},
                                                     {"float8_e5m2", 1},   {"float8_e5m2fnuz", 1},
                                                     {"float8_e8m0fnu", 1}});

const DTypeRow& row_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return dtype_rows[index < dtype_rows.size() ? index : 0];
}

constexpr std::uint32_t fourcc(std::string_view code) {
  return static_cast<std::uint32_t>(code[0] | code[1] << 8 | code[2] << 16 | code[3] << 24);
}

constexpr auto format_aliases =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"gray", "gray8"},
                                                                  {"grey", "gray8"},
                                                                  {"grey8", "gray8"},
                                                                  {"y8", "gray8"},
                                                                  {"grey16", "gray16"},
                                                                  {"y16", "gray16"},
                                                                  {"yuy2", "yuyv"},
                                                                  {"yu12", "i420"},
                                                                  {"yuv420", "i420"},
                                                                  {"rgb24", "rgb"},
                                                                  {"bgr24", "bgr"},
                                                                  {"rgb16", "rgb565"}});

// Indexed by Color.
constexpr auto color_names =
    std::to_array<std::string_view>({"unknown", "bt601", "bt709", "bt2020"});

/// A sensor's raw samples, in the low bits of a byte or two. DRM has no codes for these, so they
/// are libcamera's.
PixelFormat bayer(std::string_view name, std::string_view code) {
  return {name, fourcc(code), name.ends_with('8') ? DType::uint8 : DType::uint16, 1, {{1, 1, 1}}};
}

}  // namespace

std::size_t element_size(DType dtype) { return row_of(dtype).size; }

std::string_view to_string(DType dtype) { return row_of(dtype).name; }

Result<DType> parse_dtype(std::string_view name) {
  const std::string wanted = to_lower(name);
  std::vector<std::string> known;
  for (std::size_t index = 1; index < dtype_rows.size(); ++index) {
    if (dtype_rows[index].name == wanted) return static_cast<DType>(index);
    known.emplace_back(dtype_rows[index].name);
  }
  return fail(Code::unknown_format, "unknown dtype ", quote(name), ". Use one of: ", join(known));
}

std::string_view to_string(Color color) {
  const auto index = static_cast<std::size_t>(color);
  return color_names[index < color_names.size() ? index : 0];
}

Result<Color> parse_color(std::string_view name) {
  std::string wanted = to_lower(name);
  std::erase_if(wanted, [](char c) { return c == '.' || c == '-' || c == '_' || c == ' '; });
  const auto* found = std::ranges::find(color_names, wanted);
  if (found != color_names.end()) return static_cast<Color>(found - color_names.begin());
  return fail(Code::unknown_format, "unknown color ", quote(name), ". Use bt601, bt709 or bt2020");
}

const std::vector<PixelFormat>& pixel_formats() {
  constexpr DType byte = DType::uint8;
  // DRM names a packed format by a little-endian word, so its letters run the other way.
  static const std::vector<PixelFormat> formats = {
      {"NV12", fourcc("NV12"), byte, 1, {{1, 1, 1}, {2, 2, 2}}},
      {"NV21", fourcc("NV21"), byte, 1, {{1, 1, 1}, {2, 2, 2}}},
      {"NV16", fourcc("NV16"), byte, 1, {{1, 1, 1}, {2, 2, 1}}},
      {"I420", fourcc("YU12"), byte, 1, {{1, 1, 1}, {1, 2, 2}, {1, 2, 2}}},
      {"YV12", fourcc("YV12"), byte, 1, {{1, 1, 1}, {1, 2, 2}, {1, 2, 2}}},
      {"P010", fourcc("P010"), DType::uint16, 1, {{1, 1, 1}, {2, 2, 2}}},
      {"YUYV", fourcc("YUYV"), byte, 2, {{2, 1, 1}}},
      {"UYVY", fourcc("UYVY"), byte, 2, {{2, 1, 1}}},
      {"GRAY8", fourcc("R8  "), byte, 1, {{1, 1, 1}}},
      {"GRAY16", fourcc("R16 "), DType::uint16, 1, {{1, 1, 1}}},
      {"RGB", fourcc("BG24"), byte, 1, {{3, 1, 1}}},
      {"BGR", fourcc("RG24"), byte, 1, {{3, 1, 1}}},
      {"RGBA", fourcc("AB24"), byte, 1, {{4, 1, 1}}},
      {"BGRA", fourcc("AR24"), byte, 1, {{4, 1, 1}}},
      {"ARGB", fourcc("BA24"), byte, 1, {{4, 1, 1}}},
      {"ABGR", fourcc("RA24"), byte, 1, {{4, 1, 1}}},
      {"RGBX", fourcc("XB24"), byte, 1, {{4, 1, 1}}},
      {"BGRX", fourcc("XR24"), byte, 1, {{4, 1, 1}}},
      {"XRGB", fourcc("BX24"), byte, 1, {{4, 1, 1}}},
      {"XBGR", fourcc("RX24"), byte, 1, {{4, 1, 1}}},
      {"NV24", fourcc("NV24"), byte, 1, {{1, 1, 1}, {2, 1, 1}}},
      {"RGB565", fourcc("RG16"), DType::uint16, 1, {{1, 1, 1}}},
      bayer("SRGGB8", "RGGB"),
      bayer("SBGGR8", "BA81"),
      bayer("SGRBG8", "GRBG"),
      bayer("SGBRG8", "GBRG"),
      bayer("SRGGB10", "RG10"),
      bayer("SBGGR10", "BG10"),
      bayer("SGRBG10", "BA10"),
      bayer("SGBRG10", "GB10"),
      bayer("SRGGB12", "RG12"),
      bayer("SBGGR12", "BG12"),
      bayer("SGRBG12", "BA12"),
      bayer("SGBRG12", "GB12"),
      bayer("SRGGB14", "RG14"),
      bayer("SBGGR14", "BG14"),
      bayer("SGRBG14", "BA14"),
      bayer("SGBRG14", "GB14"),
      bayer("SRGGB16", "RGB6"),
      bayer("SBGGR16", "BYR2"),
      bayer("SGRBG16", "GR16"),
      bayer("SGBRG16", "GB16"),
  };
  return formats;
}

Result<const PixelFormat*> find_format(std::string_view name) {
  const auto& formats = pixel_formats();
  if (auto exact = std::ranges::find(formats, name, &PixelFormat::name); exact != formats.end()) {
    return &*exact;
  }
  std::string wanted = to_lower(name);
  for (const auto& [alias, meaning] : format_aliases) {
    if (wanted == alias) wanted = meaning;
  }
  std::vector<std::string> known;
  for (const PixelFormat& format : formats) {
    if (to_lower(format.name) == wanted) return &format;
    known.emplace_back(format.name);
  }
  return fail(Code::unknown_format, "unknown pixel format ", quote(name),
              ". Use one of: ", join(known));
}

}  // namespace tensorheap
