#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "tensorheap/layout.hpp"

namespace tensorheap {

/// Where one of an image's Y, U and V is, or of its R, G and B. The pixel (x, y) has its sample at
/// the byte `offset + (y >> y_shift) * stride + (x >> x_shift) * step` of the buffer.
struct Component {
  std::uint64_t offset = 0;
  std::uint64_t stride = 0;
  std::uint32_t step = 0;
  std::uint32_t x_shift = 0;
  std::uint32_t y_shift = 0;
};

[[nodiscard]] bool is_yuv(const Image& image);
/// Of a complete, linear image. Gray has its one sample three times. Nothing for RGB565 and Bayer.
[[nodiscard]] std::optional<std::array<Component, 3>> components_of(const Image& image);

/// Turns an image's Y, U and V into R, G and B, all on a scale of 0 to 255. Each row gives one of
/// those from (Y, U, V, 1), so a shader can take it as it is.
struct YuvMatrix {
  std::array<std::array<float, 4>, 3> rows{};

  /// An unknown color is taken for BT.601, which cameras default to at any size. For an image that
  /// is not YUV, it changes nothing.
  [[nodiscard]] static YuvMatrix of(const Image& image);

  /// The result is neither rounded nor clamped.
  [[nodiscard]] std::array<double, 3> to_rgb(double y, double u, double v) const {
    std::array<double, 3> rgb{};
    for (std::size_t channel = 0; channel < rgb.size(); ++channel) {
      const auto& [of_y, of_u, of_v, constant] = rows[channel];
      rgb[channel] = of_y * y + of_u * u + of_v * v + constant;
    }
    return rgb;
  }
};

}  // namespace tensorheap
