// The pixel work of the demo's C++ stages. It takes plain memory, shared or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/color.hpp"

namespace demo {

/// Decodes a picture of the same size as `image`, which is NV12 in BT.601, into `pixels`.
tensorheap::Result<> load_picture(const std::string& path, const tensorheap::Image& image,
                                  std::byte* pixels);

/// A part of an image.
struct Crop {
  std::uint32_t left = 0;
  std::uint32_t top = 0;
  std::uint32_t columns = 0;
  std::uint32_t rows = 0;
};

/// Turns frames into a model's input. convert.comp does the same on a GPU.
struct Converter {
  /// `words` are DTYPE nchw|nhwc rgb|bgr WIDTH HEIGHT TABLE. The file TABLE holds, for each of the
  /// model's three channels, the element that stands for each of a pixel's 256 values.
  static tensorheap::Result<Converter> parse(std::span<const char* const> words);
  /// Where the top 8 bits of its samples are.
  static tensorheap::Result<std::array<tensorheap::Component, 3>> samples_of(
      const tensorheap::Image& image);

  [[nodiscard]] tensorheap::Tensor layout() const;
  /// The largest part of the image's middle that has the model's proportions.
  [[nodiscard]] Crop crop_of(const tensorheap::Image& image) const;

  /// Each pixel of `tensor` is the mean of its box of the crop, in the image's own colour.
  tensorheap::Result<> convert(const tensorheap::Image& image, const std::byte* pixels,
                               std::byte* tensor) const;

  tensorheap::DType dtype = tensorheap::DType::float32;
  bool channels_first = true;
  bool bgr = false;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::vector<char> table;
};

/// A stage's exit status, after printing its error if it has one.
int report(const char* stage, const tensorheap::Result<>& outcome);

}  // namespace demo
