#include "layout/geometry.hpp"

#include <algorithm>

#include "layout/checked.hpp"

namespace tensorheap {
namespace {

std::uint64_t span_of(const Blob& blob) { return blob.size; }

std::uint64_t span_of(const Tensor& tensor) {
  const bool stated = tensor.strides.size() == tensor.shape.size();
  std::uint64_t size = element_size(tensor.dtype);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const std::uint64_t length = at_most(tensor.shape[axis]);
    if (length == 0) return 0;
    size = std::max(size, saturating_multiply(stated ? tensor.strides[axis] : size, length));
  }
  return size;
}

std::uint64_t span_of(const Image& image) {
  const auto format = find_format(image.format);
  if (!format || image.width == 0 || image.height == 0) return 0;
  std::uint64_t size = 0;
  for (std::size_t index = 0; index < (*format)->planes.size(); ++index) {
    size = std::max(size, end_of(plane_at(image, **format, index)));
  }
  return size;
}

}  // namespace

PlaneGeometry plane_at(const Image& image, const PixelFormat& format, std::size_t index) {
  const bool stated = image.planes.size() == format.planes.size();
  const std::uint64_t width = round_up(at_most(image.width), format.column_group);
  PlaneGeometry plane;
  for (std::size_t next = stated ? index : 0; next <= index; ++next) {
    const auto& [channels, across, down] = format.planes[next];
    plane = {.offset = stated ? image.planes[next].offset : end_of(plane),
             .rows = round_up(at_most(image.height), down) / down,
             .columns = round_up(width, across) / across,
             .channels = channels,
             .sample = format.sample};
    plane.stride = stated ? image.planes[next].stride : plane.row_bytes();
  }
  return plane;
}

std::vector<PlaneGeometry> plane_geometry(const Image& image) {
  const auto format = find_format(image.format);
  if (!format) return {};
  std::vector<PlaneGeometry> planes((*format)->planes.size());
  for (std::size_t index = 0; index < planes.size(); ++index) {
    planes[index] = plane_at(image, **format, index);
  }
  return planes;
}

bool has_packed_rows(const Image& image) {
  const auto format = find_format(image.format);
  for (std::size_t index = 0; format && index < (*format)->planes.size(); ++index) {
    const PlaneGeometry plane = plane_at(image, **format, index);
    if (plane.stride != plane.row_bytes()) return false;
  }
  return true;
}

bool is_row_major(const Tensor& tensor) {
  if (tensor.strides.size() != tensor.shape.size() || span_of(tensor) == 0) return true;
  std::uint64_t step = element_size(tensor.dtype);
  for (std::size_t axis = tensor.strides.size(); axis-- > 0;) {
    const std::uint64_t length = at_most(tensor.shape[axis]);
    if (length > 1 && tensor.strides[axis] != step) return false;
    step = saturating_multiply(step, length);
  }
  return true;
}

void set_row_major_strides(Tensor& tensor) {
  std::uint64_t step = element_size(tensor.dtype);
  for (std::size_t axis = tensor.strides.size(); axis-- > 0;) {
    tensor.strides[axis] = step;
    step = saturating_multiply(step, std::max<std::uint64_t>(at_most(tensor.shape[axis]), 1));
  }
}

std::uint64_t spare_bytes(const Layout& layout) {
  return std::holds_alternative<Tensor>(layout) || !fields_of(layout).empty() ? 64 : 0;
}

std::uint64_t byte_size(const Layout& layout) {
  return std::visit([](const auto& kind) { return span_of(kind); }, layout);
}

}  // namespace tensorheap
