#include "stages.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <memory>

#include <libyuv.h>
#include <stb_image.h>

#include "error/fail.hpp"

namespace demo {
namespace {

using namespace tensorheap;

constexpr int argb_size = 4;
constexpr std::size_t channels = 3;
constexpr std::size_t pixel_values = 256;

Result<> to_argb(const Image& image, const std::byte* pixels, std::uint8_t* argb) {
  std::array<const std::uint8_t*, max_planes> data{};
  std::array<int, max_planes> stride{};
  for (std::size_t index = 0; index < image.planes.size(); ++index) {
    data.at(index) = reinterpret_cast<const std::uint8_t*>(pixels + image.planes[index].offset);
    stride.at(index) = static_cast<int>(image.planes[index].stride);
  }
  const auto width = static_cast<int>(image.width);
  const auto height = static_cast<int>(image.height);
  const auto with = [&](auto convert, auto... planes) -> Result<> {
    convert(planes..., argb, width * argb_size, width, height);
    return {};
  };
  const std::string& format = image.format;
  if (format == "NV12") return with(libyuv::NV12ToARGB, data[0], stride[0], data[1], stride[1]);
  if (format == "NV21") return with(libyuv::NV21ToARGB, data[0], stride[0], data[1], stride[1]);
  if (format == "I420") {
    return with(libyuv::I420ToARGB, data[0], stride[0], data[1], stride[1], data[2], stride[2]);
  }
  if (format == "YUYV") return with(libyuv::YUY2ToARGB, data[0], stride[0]);
  if (format == "UYVY") return with(libyuv::UYVYToARGB, data[0], stride[0]);
  if (format == "RGB") return with(libyuv::RAWToARGB, data[0], stride[0]);
  if (format == "BGR") return with(libyuv::RGB24ToARGB, data[0], stride[0]);
  if (format == "GRAY8") return with(libyuv::J400ToARGB, data[0], stride[0]);
  return fail(Code::unsupported, "cannot convert ", to_string(image),
              ". The demo takes NV12, NV21, I420, YUYV, UYVY, RGB, BGR and GRAY8");
}

}  // namespace

Result<> load_picture(const std::string& path, const Image& image, std::byte* pixels) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgba(
      stbi_load(path.c_str(), &width, &height, nullptr, STBI_rgb_alpha), stbi_image_free);
  if (!rgba) return fail(Code::bad_file, "cannot read ", quote(path), ": ", stbi_failure_reason());
  if (std::cmp_not_equal(width, image.width) || std::cmp_not_equal(height, image.height)) {
    return fail(Code::layout_mismatch, quote(path), " is ", width, 'x', height,
                ", and the stream is ", to_string(image));
  }
  auto* const bytes = reinterpret_cast<std::uint8_t*>(pixels);
  const Plane& luma = image.planes.at(0);
  const Plane& chroma = image.planes.at(1);
  libyuv::ABGRToNV12(rgba.get(), width * argb_size, bytes + luma.offset,
                     static_cast<int>(luma.stride), bytes + chroma.offset,
                     static_cast<int>(chroma.stride), width, height);
  return {};
}

Result<Converter> Converter::parse(std::span<const char* const> words) {
  if (words.size() != 6) {
    return fail(Code::invalid_argument, "expected DTYPE nchw|nhwc rgb|bgr WIDTH HEIGHT TABLE");
  }
  Converter converter;
  TH_ASSIGN(converter.dtype_, parse_dtype(words[0]));
  converter.channels_first_ = std::string_view(words[1]) == "nchw";
  converter.bgr_ = std::string_view(words[2]) == "bgr";
  converter.width_ = static_cast<std::uint32_t>(std::atoi(words[3]));
  converter.height_ = static_cast<std::uint32_t>(std::atoi(words[4]));
  TH_TRY(complete(Image{"BGRA", converter.width_, converter.height_}));
  std::ifstream file(words[5], std::ios::binary);
  converter.table_.assign(std::istreambuf_iterator<char>(file), {});
  if (converter.table_.size() != channels * pixel_values * element_size(converter.dtype_)) {
    return fail(Code::bad_file, quote(words[5]), " does not hold 3 x 256 elements of ", words[0]);
  }
  return converter;
}

Tensor Converter::layout() const {
  if (channels_first_) return {{1, channels, height_, width_}, dtype_};
  return {{1, height_, width_, channels}, dtype_};
}

Result<> Converter::convert(const Image& image, const std::byte* pixels, std::byte* tensor) {
  const std::size_t stride = std::size_t{image.width} * argb_size;
  full_.resize(stride * image.height);
  scaled_.resize(std::size_t{width_} * height_ * argb_size);
  TH_TRY(to_argb(image, pixels, full_.data()));

  // The largest part of the frame that has the model's proportions.
  const auto columns =
      std::clamp<std::size_t>(std::size_t{image.height} * width_ / height_, 1, image.width);
  const auto rows =
      std::clamp<std::size_t>(std::size_t{image.width} * height_ / width_, 1, image.height);
  const std::size_t corner =
      (image.height - rows) / 2 * stride + (image.width - columns) / 2 * argb_size;
  libyuv::ARGBScale(full_.data() + corner, static_cast<int>(stride), static_cast<int>(columns),
                    static_cast<int>(rows), scaled_.data(), static_cast<int>(width_) * argb_size,
                    static_cast<int>(width_), static_cast<int>(height_), libyuv::kFilterBox);

  switch (element_size(dtype_)) {
    case 1:
      fill<1>(tensor);
      return {};
    case 2:
      fill<2>(tensor);
      return {};
    case 4:
      fill<4>(tensor);
      return {};
    case 8:
      fill<8>(tensor);
      return {};
    default:
      return fail(Code::unsupported, "pixels cannot be ", to_string(dtype_));
  }
}

template <std::size_t ElementSize>
void Converter::fill(std::byte* tensor) const {
  const std::size_t pixels = std::size_t{width_} * height_;
  const std::size_t step = (channels_first_ ? 1 : channels) * ElementSize;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const std::uint8_t* const from = scaled_.data() + (bgr_ ? channel : 2 - channel);
    const char* const values = table_.data() + channel * pixel_values * ElementSize;
    std::byte* const to = tensor + channel * (channels_first_ ? pixels : 1) * ElementSize;
    for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
      std::memcpy(to + pixel * step, values + from[pixel * argb_size] * ElementSize, ElementSize);
    }
  }
}

int report(const char* stage, const Result<>& outcome) {
  if (outcome) return EXIT_SUCCESS;
  std::fprintf(stderr, "%s: %s\n", stage, outcome.error().message.c_str());
  return EXIT_FAILURE;
}

}  // namespace demo
