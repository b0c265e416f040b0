// Layouts and needs that are often valid, and often at an edge.
#pragma once

#include "input.hpp"
#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"

namespace tensorheap::testing {

/// One in four is a bound.
template <typename Length>
Length any_length(FuzzInput& input) {
  const auto length = static_cast<Length>(input.size());
  return input.number() % 4 == 1 ? Length{UpTo{length}} : length;
}

inline Tensor any_tensor(FuzzInput& input) {
  Tensor tensor{.dtype = static_cast<DType>(input.number() % 17)};
  tensor.shape.resize(input.number() % 10);
  for (auto& length : tensor.shape) length = any_length<std::uint64_t>(input);
  const std::uint8_t extras = input.number();
  if (extras % 4 == 1) tensor.strides.resize(tensor.shape.size() + extras / 128);
  for (auto& stride : tensor.strides) stride = input.size();
  if (extras % 4 == 2) {
    auto& [scales, zero_points, axis] = tensor.quantization;
    scales.assign(input.number() % 8, input.number<float>());
    zero_points.assign(input.number() % 8, static_cast<std::int64_t>(input.size()));
    axis = static_cast<std::uint32_t>(input.size());
  }
  return tensor;
}

inline Image any_image(FuzzInput& input) {
  const std::size_t format = input.number();
  Image image{std::string(format < 250 ? pixel_formats()[format % pixel_formats().size()].name
                                       : input.text())};
  image.width = any_length<std::uint32_t>(input);
  image.height = any_length<std::uint32_t>(input);
  image.planes.resize(input.number() % 6);
  for (Plane& plane : image.planes) plane = {input.size(), input.size()};
  image.modifier = input.number() == 1 ? input.size() : 0;
  return image;
}

inline Layout any_array(FuzzInput& input) {
  const int kind = input.number() % 3;
  if (kind == 0) return Blob{input.size()};
  return kind == 1 ? Layout(any_tensor(input)) : Layout(any_image(input));
}

inline Layout any_layout(FuzzInput& input) {
  if (input.number() % 4 != 1) return any_array(input);
  const bool stated = input.number() % 4 == 1;
  Blob blob{stated ? input.size() : 0};
  for (int count = 1 + input.number() % 4; count > 0; --count) {
    const std::uint8_t name = input.number();
    blob.fields.push_back({name < 250 ? std::to_string(name + count) : std::string(input.text()),
                           any_array(input), stated ? 64 * input.size() : 0});
  }
  return blob;
}

inline Needs any_needs(FuzzInput& input) {
  Needs needs;
  for (int count = input.number() % 4; count > 0; --count) {
    const auto value = static_cast<std::uint32_t>(input.size());
    switch (input.number() % 11) {
      case 0:
        needs.heaps.emplace_back(value % 2 == 0 ? "host" : input.text());
        break;
      case 1:
        needs.dma_buf = true;
        break;
      case 2:
        needs.caching = static_cast<Caching>(value);
        break;
      case 3:
        needs.cpu = static_cast<CpuAccess>(value);
        break;
      case 4:
        needs.packed_rows = true;
        break;
      case 5:
        needs.address_alignment = value;
        break;
      case 6:
        needs.size_alignment = value;
        break;
      case 7:
        needs.stride_alignment = value;
        break;
      case 8:
        needs.width_alignment = value;
        break;
      case 9:
        needs.height_alignment = value;
        break;
      default:
        needs.ahwb_usage = value;
    }
  }
  return needs;
}

}  // namespace tensorheap::testing
