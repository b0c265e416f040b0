#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "dump/contents.hpp"
#include "dump/elements.hpp"
#include "error/fail.hpp"
#include "tensorheap/color.hpp"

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

Result<Picture> yuv_picture(const Contents& contents, const Image& image) {
  TH_ASSIGN(Picture picture, blank_picture(image.width, image.height, 3));
  const YuvMatrix matrix = YuvMatrix::of(image);
  const auto components = components_of(image).value_or(std::array<Component, 3>{});
  const DType type = plane_geometry(image)[0].sample;
  // On a scale of 256.
  const auto sample = [&](std::size_t index, std::uint64_t x, std::uint64_t y) {
    const auto& [offset, stride, step, x_shift, y_shift] = components[index];
    return element_value(&contents.bytes[offset + (y >> y_shift) * stride + (x >> x_shift) * step],
                         type) /
           (type == DType::uint16 ? 256 : 1);
  };
  for (std::uint64_t y = 0; y < image.height; ++y) {
    for (std::uint64_t x = 0; x < image.width; ++x) {
      for (const double level : matrix.to_rgb(sample(0, x, y), sample(1, x, y), sample(2, x, y))) {
        picture.samples.push_back(to_sample(level));
      }
    }
  }
  return picture;
}

Result<Picture> rgb565_picture(const Contents& contents, const Image& image) {
  TH_ASSIGN(Picture picture, blank_picture(image.width, image.height, 3));
  for_each_run(contents, [&](std::span<const std::byte> run) {
    for (std::size_t at = 0; at < run.size(); at += 2) {
      const int pixel = load_element<std::uint16_t>(&run[at]);
      for (const double level :
           {(pixel >> 11) / 31.0, (pixel >> 5 & 63) / 63.0, (pixel & 31) / 31.0}) {
        picture.samples.push_back(to_sample(level * 255));
      }
    }
  });
  return picture;
}

/// Each pixel has the colors of its cell of 2x2, with no white balance or gamma. The format's name
/// gives the cell and the bits, such as "SRGGB10".
Result<Picture> bayer_picture(const Contents& contents, const Image& image) {
  TH_ASSIGN(Picture picture, blank_picture(image.width, image.height, 3));
  const std::string cell = image.format.substr(1, 4);
  const double scale = 255.0 / ((1 << std::stoi(image.format.substr(5))) - 1);
  const PlaneGeometry plane = plane_geometry(image)[0];
  // An odd last row or column borrows from the cell before it.
  const auto within = [](std::uint64_t at, std::uint64_t size) {
    return at < size ? at : std::max<std::uint64_t>(at, 2) - 2;
  };
  for (std::uint64_t y = 0; y < image.height; ++y) {
    for (std::uint64_t x = 0; x < image.width; ++x) {
      for (const char channel : {'R', 'G', 'B'}) {
        const std::size_t place = cell.find(channel);
        const std::uint64_t offset =
            plane.offset + within(y / 2 * 2 + place / 2, image.height) * plane.stride +
            within(x / 2 * 2 + place % 2, image.width) * element_size(plane.sample);
        picture.samples.push_back(
            to_sample(element_value(&contents.bytes[offset], plane.sample) * scale));
      }
    }
  }
  return picture;
}

Result<Picture> picture_of(const Contents& contents) {
  if (std::holds_alternative<Tensor>(contents.layout)) return tensor_picture(contents);
  const auto* image = std::get_if<Image>(&contents.layout);
  if (image == nullptr) {
    return fail(Code::unsupported, "a blob has no width and height. Dump it raw or as .npy");
  }
  if (is_yuv(*image)) return yuv_picture(contents, *image);
  if (image->format.starts_with("GRAY")) return tensor_picture(image_plane(contents, 0));
  if (image->format == "RGB565") return rgb565_picture(contents, *image);
  if (image->format.starts_with('S')) return bayer_picture(contents, *image);
  if (image->format.find_first_not_of("RGBAX") == std::string::npos)
    return rgb_picture(contents, *image);
  return fail(Code::unsupported, "cannot make a PNG of ", image->format, ". Dump it as .npy");
}

}  // namespace

Result<> write_png(const Contents& contents, OutputFile& file) {
  TH_ASSIGN(const Picture picture, picture_of(contents));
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
