#include "stages.hpp"

#include <algorithm>
#include <array>
#include <cmath>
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

/// The pixels, of `count` from `first`, that the one at `place` of `places` stands for.
std::pair<std::uint32_t, std::uint32_t> box(std::uint32_t first, std::uint32_t count,
                                            std::uint32_t place, std::uint32_t places) {
  const std::uint32_t from = first + place * count / places;
  return {from, std::max(first + (place + 1) * count / places, from + 1)};
}

double mean_of(const std::byte* pixels, const Component& samples,
               std::pair<std::uint32_t, std::uint32_t> columns,
               std::pair<std::uint32_t, std::uint32_t> rows) {
  unsigned sum = 0;
  for (std::size_t y = rows.first; y < rows.second; ++y) {
    const std::byte* const row = pixels + samples.offset + (y >> samples.y_shift) * samples.stride;
    for (std::size_t x = columns.first; x < columns.second; ++x) {
      sum += std::to_integer<unsigned>(row[(x >> samples.x_shift) * samples.step]);
    }
  }
  return static_cast<double>(sum) / ((columns.second - columns.first) * (rows.second - rows.first));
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
  TH_ASSIGN(converter.dtype, parse_dtype(words[0]));
  converter.channels_first = std::string_view(words[1]) == "nchw";
  converter.bgr = std::string_view(words[2]) == "bgr";
  converter.width = static_cast<std::uint32_t>(std::atoi(words[3]));
  converter.height = static_cast<std::uint32_t>(std::atoi(words[4]));
  TH_TRY(complete(Image{"BGRA", converter.width, converter.height}));
  std::ifstream file(words[5], std::ios::binary);
  converter.table.assign(std::istreambuf_iterator<char>(file), {});
  if (converter.table.size() != channels * pixel_values * element_size(converter.dtype)) {
    return fail(Code::bad_file, quote(words[5]), " does not hold 3 x 256 elements of ", words[0]);
  }
  return converter;
}

Tensor Converter::layout() const {
  if (channels_first) return {{1, channels, height, width}, dtype};
  return {{1, height, width, channels}, dtype};
}

Result<std::array<Component, 3>> Converter::samples_of(const Image& image) {
  auto components = components_of(image);
  if (!components) {
    return fail(Code::unsupported, "cannot convert ", to_string(image),
                ". The demo takes linear YUV, RGB and gray, but not RGB565 or Bayer");
  }
  TH_ASSIGN(const PixelFormat* const format, find_format(image.format));
  for (Component& one : *components) one.offset += element_size(format->sample) - 1;
  return *components;
}

Crop Converter::crop_of(const Image& image) const {
  const auto columns = std::clamp<std::uint32_t>(image.height * width / height, 1, image.width);
  const auto rows = std::clamp<std::uint32_t>(image.width * height / width, 1, image.height);
  return {(image.width - columns) / 2, (image.height - rows) / 2, columns, rows};
}

Result<> Converter::convert(const Image& image, const std::byte* pixels, std::byte* tensor) const {
  TH_ASSIGN(const auto samples, samples_of(image));
  const YuvMatrix matrix = YuvMatrix::of(image);
  const Crop crop = crop_of(image);
  const std::size_t size = element_size(dtype);
  const std::size_t count = std::size_t{width} * height;
  for (std::uint32_t pixel = 0; pixel < count; ++pixel) {
    const auto columns = box(crop.left, crop.columns, pixel % width, width);
    const auto rows = box(crop.top, crop.rows, pixel / width, height);
    const auto mean = [&](std::size_t one) { return mean_of(pixels, samples[one], columns, rows); };
    const std::array<double, channels> rgb = matrix.to_rgb(mean(0), mean(1), mean(2));
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const auto value = std::lround(std::clamp(rgb[bgr ? 2 - channel : channel], 0.0, 255.0));
      const std::size_t element =
          channels_first ? channel * count + pixel : pixel * channels + channel;
      std::memcpy(tensor + element * size, &table[(channel * pixel_values + value) * size], size);
    }
  }
  return {};
}

int report(const char* stage, const Result<>& outcome) {
  if (outcome) return EXIT_SUCCESS;
  std::fprintf(stderr, "%s: %s\n", stage, outcome.error().message.c_str());
  return EXIT_FAILURE;
}

}  // namespace demo
