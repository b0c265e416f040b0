#include "tensorheap/color.hpp"

#include <algorithm>

namespace tensorheap {
namespace {

/// A plane, the first sample in each of its rows, and the samples from one to the next.
struct Place {
  std::size_t plane;
  std::uint32_t first;
  std::uint32_t step;
};

struct YuvFormat {
  std::string_view name;
  std::array<Place, 3> places;
};

constexpr auto yuv_formats = std::to_array<YuvFormat>({
    {"NV12", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"NV16", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"NV24", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"P010", {{{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}}},
    {"NV21", {{{0, 0, 1}, {1, 1, 2}, {1, 0, 2}}}},
    {"I420", {{{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}}},
    {"YV12", {{{0, 0, 1}, {2, 0, 1}, {1, 0, 1}}}},
    {"YUYV", {{{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}}},
    {"UYVY", {{{0, 1, 2}, {0, 0, 4}, {0, 2, 4}}}},
});

const YuvFormat* find_yuv(const Image& image) {
  const auto format = find_format(image.format);
  const auto* found =
      std::ranges::find(yuv_formats, format ? (*format)->name : "", &YuvFormat::name);
  return found != yuv_formats.end() ? found : nullptr;
}

}  // namespace

bool is_yuv(const Image& image) { return find_yuv(image) != nullptr; }

std::optional<std::array<Component, 3>> components_of(const Image& image) {
  const PixelFormat* format = find_format(image.format).value_or(nullptr);
  if (format == nullptr || image.modifier != 0) return std::nullopt;
  std::array<Place, 3> places{{{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}};
  if (const YuvFormat* yuv = find_yuv(image)) {
    places = yuv->places;
  } else if (format->name.find_first_not_of("RGBAX") == std::string_view::npos) {
    // Such a name gives the bytes in order.
    for (std::size_t index = 0; index < places.size(); ++index) {
      places[index] = {0, static_cast<std::uint32_t>(format->name.find("RGB"[index])),
                       static_cast<std::uint32_t>(format->name.size())};
    }
  } else if (!format->name.starts_with("GRAY")) {
    return std::nullopt;
  }
  const std::vector<PlaneGeometry> planes = plane_geometry(image);
  const auto sample = static_cast<std::uint32_t>(element_size(format->sample));
  std::array<Component, 3> components;
  for (std::size_t index = 0; index < components.size(); ++index) {
    const auto [plane, first, step] = places[index];
    const PlaneFormat& sampling = format->planes[plane];
    const bool halved = index > 0 && sampling.horizontal_subsampling * format->column_group == 2;
    components[index] = {planes[plane].offset + std::uint64_t{first} * sample, planes[plane].stride,
                         step * sample, halved ? 1U : 0U, sampling.vertical_subsampling / 2};
  }
  return components;
}

YuvMatrix YuvMatrix::of(const Image& image) {
  if (!is_yuv(image)) return {{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}}};
  // How much of Y is red, and how much blue.
  const auto [red, blue] = image.color == Color::bt709    ? std::pair(0.2126, 0.0722)
                           : image.color == Color::bt2020 ? std::pair(0.2627, 0.0593)
                                                          : std::pair(0.299, 0.114);
  const double green = 1 - red - blue;
  const double luma = image.full_range ? 1 : 255.0 / 219;
  const double chroma = image.full_range ? 2 : 2 * 255.0 / 224;
  const auto row = [&](double of_u, double of_v) {
    const double constant = (image.full_range ? 0 : -16 * luma) - 128 * chroma * (of_u + of_v);
    return std::array{static_cast<float>(luma), static_cast<float>(of_u * chroma),
                      static_cast<float>(of_v * chroma), static_cast<float>(constant)};
  };
  return {{row(0, 1 - red), row(-blue * (1 - blue) / green, -red * (1 - red) / green),
           row(1 - blue, 0)}};
}

}  // namespace tensorheap
