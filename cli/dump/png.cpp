#include <png.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "dump/contents.hpp"
#include "error/fail.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::uint64_t most_pixels = std::uint64_t{1} << 28;

/// Packed gray, RGB or RGBA, of 8 or 16 bits.
struct Picture {
  std::uint64_t width = 0;
  std::uint64_t height = 0;
  std::uint64_t channels = 0;
  bool wide = false;
  std::vector<std::uint8_t> samples;
};

template <typename T>
T load_element(const std::byte* address) {
  T value{};
  std::memcpy(&value, address, sizeof value);
  return value;
}

double half_to_double(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1F;
  const int fraction = bits & 0x3FF;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 0x400, exponent - 25);
  if (exponent == 0x1F) size = fraction == 0 ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -size : size;
}

double element_value(const std::byte* address, DType dtype) {
  switch (dtype) {
    case DType::int8:
      return load_element<std::int8_t>(address);
    case DType::uint16:
      return load_element<std::uint16_t>(address);
    case DType::int16:
      return load_element<std::int16_t>(address);
    case DType::uint32:
      return load_element<std::uint32_t>(address);
    case DType::int32:
      return load_element<std::int32_t>(address);
    case DType::uint64:
      return static_cast<double>(load_element<std::uint64_t>(address));
    case DType::int64:
      return static_cast<double>(load_element<std::int64_t>(address));
    case DType::float16:
      return half_to_double(load_element<std::uint16_t>(address));
    case DType::bfloat16:
      return std::bit_cast<float>(std::uint32_t{load_element<std::uint16_t>(address)} << 16);
    case DType::float32:
      return load_element<float>(address);
    case DType::float64:
      return load_element<double>(address);
    default:
      return load_element<std::uint8_t>(address);
  }
}

std::uint8_t to_sample(double level) {
  return std::isnan(level) ? 0
                           : static_cast<std::uint8_t>(std::lround(std::clamp(level, 0.0, 255.0)));
}

/// The same memory as (height, width, channels), if it can be seen that way.
Result<Tensor> channels_last(const Tensor& original) {
  Tensor tensor = original;
  auto& shape = tensor.shape;
  auto& strides = tensor.strides;
  while (shape.size() > 3 && shape[0] == 1) {
    shape.erase(shape.begin());
    strides.erase(strides.begin());
  }
  if (shape.size() == 2) {
    shape.push_back(1);
    strides.push_back(0);
  }
  const auto is_channels = [](std::uint64_t count) {
    return count == 1 || count == 3 || count == 4;
  };
  if (shape.size() == 3 && !is_channels(shape[2])) {
    std::ranges::rotate(shape, shape.begin() + 1);
    std::ranges::rotate(strides, strides.begin() + 1);
  }
  const bool complex = tensor.dtype == DType::complex64 || tensor.dtype == DType::complex128;
  if (shape.size() == 3 && is_channels(shape[2]) && !complex) return tensor;
  return fail(Code::unsupported, to_string(original),
              " is no picture: a PNG needs real numbers in the shape (H,W), (H,W,C) or (C,H,W), "
              "with 1, 3 or 4 channels. Dump it as .npy");
}

Result<Picture> blank_picture(std::uint64_t width, std::uint64_t height, std::uint64_t channels) {
  if (width == 0 || height == 0) {
    return fail(Code::unsupported, "a PNG cannot be ", width, 'x', height, ". Dump it as .npy");
  }
  if (width * height > most_pixels) {
    return fail(Code::too_large, width, 'x', height, " is too large for a PNG: the limit is ",
                most_pixels, " pixels. Dump it as .npy");
  }
  return Picture{width, height, channels};
}

/// Bytes keep their values, and so do 16-bit samples without alpha. Others are stretched so that
/// the least is 0 and the greatest 255.
Result<Picture> tensor_picture(const Contents& contents) {
  TH_ASSIGN(const Tensor tensor, channels_last(std::get<Tensor>(contents.layout)));
  TH_ASSIGN(Picture picture, blank_picture(tensor.shape[1], tensor.shape[0], tensor.shape[2]));
  picture.wide = tensor.dtype == DType::uint16 && picture.channels != 4;
  if (picture.wide || tensor.dtype == DType::uint8) {
    for_each_run({contents.bytes, tensor}, [&](std::span<const std::byte> run) {
      const auto* start = reinterpret_cast<const std::uint8_t*>(run.data());
      picture.samples.insert(picture.samples.end(), start, start + run.size());
    });
    return picture;
  }
  const auto for_each_value = [&](const auto& visit) {
    for_each_run({contents.bytes, tensor}, [&](std::span<const std::byte> run) {
      for (std::size_t at = 0; at < run.size(); at += element_size(tensor.dtype)) {
        visit(element_value(&run[at], tensor.dtype));
      }
    });
  };
  double least = HUGE_VAL;
  double greatest = -HUGE_VAL;
  for_each_value([&](double value) {
    if (!std::isfinite(value)) return;
    least = std::min(least, value);
    greatest = std::max(greatest, value);
  });
  if (tensor.dtype == DType::boolean) least = 0;
  for_each_value([&](double value) {
    picture.samples.push_back(to_sample((value - least) / (greatest - least) * 255));
  });
  return picture;
}

/// A format's name gives its bytes in order, such as "XBGR".
Result<Picture> rgb_picture(const Contents& contents, const Image& image) {
  const std::string_view wanted = image.format.find('A') == std::string::npos ? "RGB" : "RGBA";
  TH_ASSIGN(Picture picture, blank_picture(image.width, image.height, wanted.size()));
  for_each_run(contents, [&](std::span<const std::byte> run) {
    for (std::size_t at = 0; at < run.size(); at += image.format.size()) {
      for (const char channel : wanted) {
        picture.samples.push_back(static_cast<std::uint8_t>(run[at + image.format.find(channel)]));
      }
    }
  });
  return picture;
}

/// Where one of Y, U and V is: its plane, its first sample in a row, and the step to the next.
struct Component {
  std::size_t plane;
  std::uint64_t first;
  std::uint64_t step;
};

struct YuvFormat {
  std::string_view name;
  std::array<Component, 3> components;
};

constexpr auto yuv_formats = std::to_array<YuvFormat>({
    {"NV12", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"NV16", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"P010", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"NV21", {{{0, 0, 1}, {1, 1, 2}, {1, 0, 2}}}},
    {"I420", {{{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}}},
    {"YV12", {{{0, 0, 1}, {2, 0, 1}, {1, 0, 1}}}},
    {"YUYV", {{{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}}},
    {"UYVY", {{{0, 1, 2}, {0, 0, 4}, {0, 2, 4}}}},
});

/// From samples on a scale of 256.
std::array<std::uint8_t, 3> yuv_to_rgb(double y, double u, double v, YuvCoding coding) {
  const double red_weight = coding == YuvCoding::bt709 ? 0.2126 : 0.299;
  const double blue_weight = coding == YuvCoding::bt709 ? 0.0722 : 0.114;
  const bool full_range = coding == YuvCoding::jpeg;
  const double luma = full_range ? y : (y - 16) * 255 / 219;
  const double chroma_scale = full_range ? 1 : 255.0 / 224;
  const double red = luma + 2 * (1 - red_weight) * (v - 128) * chroma_scale;
  const double blue = luma + 2 * (1 - blue_weight) * (u - 128) * chroma_scale;
  const double green =
      (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight);
  return {to_sample(red), to_sample(green), to_sample(blue)};
}

Result<Picture> yuv_picture(const Contents& contents, const Image& image, const YuvFormat& format,
                            YuvCoding coding) {
  TH_ASSIGN(Picture picture, blank_picture(image.width, image.height, 3));
  const auto planes = plane_geometry(image);
  const auto sample = [&](std::size_t component, std::uint64_t column, std::uint64_t row) {
    const auto [index, first, step] = format.components[component];
    const PlaneGeometry& plane = planes[index];
    const std::uint64_t offset = plane.offset +
                                 (plane.rows < image.height ? row / 2 : row) * plane.stride +
                                 (first + column * step) * element_size(plane.sample);
    return element_value(&contents.bytes[offset], plane.sample) /
           (plane.sample == DType::uint16 ? 256 : 1);
  };
  for (std::uint64_t y = 0; y < image.height; ++y) {
    for (std::uint64_t x = 0; x < image.width; ++x) {
      const auto rgb =
          yuv_to_rgb(sample(0, x, y), sample(1, x / 2, y), sample(2, x / 2, y), coding);
      picture.samples.insert(picture.samples.end(), rgb.begin(), rgb.end());
    }
  }
  return picture;
}

Result<Picture> picture_of(const Contents& contents, YuvCoding coding) {
  if (std::holds_alternative<Tensor>(contents.layout)) return tensor_picture(contents);
  const auto* image = std::get_if<Image>(&contents.layout);
  if (image == nullptr) {
    return fail(Code::unsupported, "a blob has no width and height. Dump it raw or as .npy");
  }
  const auto yuv = std::ranges::find(yuv_formats, image->format, &YuvFormat::name);
  if (yuv != yuv_formats.end()) return yuv_picture(contents, *image, *yuv, coding);
  if (image->format.starts_with("GRAY")) return tensor_picture(image_plane(contents, 0));
  if (image->format.find_first_not_of("RGBAX") == std::string::npos)
    return rgb_picture(contents, *image);
  return fail(Code::unsupported, "cannot make a PNG of ", image->format, ". Dump it as .npy");
}

}  // namespace

Result<> write_png(const Contents& contents, YuvCoding coding, OutputFile& file) {
  TH_ASSIGN(const Picture picture, picture_of(contents, coding));
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(picture.width),
                .height = static_cast<png_uint_32>(picture.height),
                .format = (picture.channels >= 3 ? PNG_FORMAT_FLAG_COLOR : 0) |
                          (picture.channels == 4 ? PNG_FORMAT_FLAG_ALPHA : 0) |
                          (picture.wide ? PNG_FORMAT_FLAG_LINEAR : 0)};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::byte> encoded(size);
  if (png_image_write_to_memory(&png, encoded.data(), &size, 0, picture.samples.data(), 0,
                                nullptr) == 0) {
    return fail(Code::system, "cannot make a PNG: ", png.message);
  }
  file.write(std::span(encoded).first(size));
  return {};
}

}  // namespace tensorheap::cli
