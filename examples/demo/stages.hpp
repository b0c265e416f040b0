// The pixel work of the demo's C++ stages. It takes plain memory, shared or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorheap/layout.hpp"

namespace demo {

/// Decodes a picture of the same size as `image`, which is NV12, into `pixels`.
tensorheap::Result<> load_picture(const std::string& path, const tensorheap::Image& image,
                                  std::byte* pixels);

/// Turns frames into a model's input.
class Converter {
 public:
  /// `words` are DTYPE nchw|nhwc rgb|bgr WIDTH HEIGHT TABLE. The file TABLE holds, for each of the
  /// model's three channels, the element that stands for each of a pixel's 256 values.
  static tensorheap::Result<Converter> parse(std::span<const char* const> words);

  [[nodiscard]] tensorheap::Tensor layout() const;

  /// Scales the middle of `image` into `tensor`.
  tensorheap::Result<> convert(const tensorheap::Image& image, const std::byte* pixels,
                               std::byte* tensor);

 private:
  template <std::size_t ElementSize>
  void fill(std::byte* tensor) const;

  tensorheap::DType dtype_ = tensorheap::DType::float32;
  bool channels_first_ = true;
  bool bgr_ = false;
  std::uint32_t width_ = 0;
  std::uint32_t height_ = 0;
  std::vector<char> table_;
  // libyuv's "ARGB", which is B, G, R, A in memory.
  std::vector<std::uint8_t> full_;
  std::vector<std::uint8_t> scaled_;
};

/// A stage's exit status, after printing its error if it has one.
int report(const char* stage, const tensorheap::Result<>& outcome);

}  // namespace demo
