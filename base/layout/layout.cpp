#include "tensorheap/layout.hpp"

#include <algorithm>
#include <cmath>

#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap {
namespace {

std::vector<std::uint64_t> row_major_strides(const Tensor& tensor) {
  std::vector<std::uint64_t> strides(tensor.shape.size());
  std::uint64_t step = element_size(tensor.dtype);
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    strides[axis] = step;
    step = saturating_multiply(step, tensor.shape[axis]);
  }
  return strides;
}

std::uint64_t span_of(const Blob& blob) { return blob.size; }

std::uint64_t span_of(const Tensor& tensor) {
  const bool stated = tensor.strides.size() == tensor.shape.size();
  const auto strides = stated ? tensor.strides : row_major_strides(tensor);
  std::uint64_t size = element_size(tensor.dtype);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    size = std::max(size, saturating_multiply(strides[axis], tensor.shape[axis]));
  }
  return size;
}

std::uint64_t end_of(const PlaneGeometry& plane) {
  return saturating_add(plane.offset, saturating_multiply(plane.stride, plane.rows));
}

std::uint64_t span_of(const Image& image) {
  if (image.width == 0 || image.height == 0) return 0;
  std::uint64_t size = 0;
  for (const PlaneGeometry& plane : plane_geometry(image)) size = std::max(size, end_of(plane));
  return size;
}

Result<> check_quantization(const Tensor& tensor) {
  const auto& [scales, zero_points, axis] = tensor.quantization;
  if (scales.size() > max_quantization_channels) {
    return fail(Code::too_large, "quantization has ", scales.size(), " scales; the limit is ",
                max_quantization_channels);
  }
  if (!zero_points.empty() && zero_points.size() != scales.size()) {
    return fail(Code::invalid_argument, "quantization has ", scales.size(), " scales but ",
                zero_points.size(), " zero points");
  }
  if (!std::ranges::all_of(scales,
                           [](float scale) { return std::isfinite(scale) && scale >= 0; })) {
    return fail(Code::invalid_argument, "a quantization scale is negative or not finite");
  }
  if (scales.size() > 1 && (axis >= tensor.shape.size() || tensor.shape[axis] != scales.size())) {
    return fail(Code::invalid_argument, "per-channel quantization has ", scales.size(),
                " scales, which is not the length of axis ", axis, " of ", to_string(tensor));
  }
  return {};
}

// Taken from the smallest stride up, each axis must step over everything inside it.
Result<> check_strides(const Tensor& tensor) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> axes;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.shape[axis]);
  }
  std::ranges::sort(axes);
  std::uint64_t inside = element_size(tensor.dtype);
  for (const auto& [stride, length] : axes) {
    if (stride < inside || stride % element_size(tensor.dtype) != 0) {
      return fail(Code::invalid_argument, "a stride of ", stride, " bytes makes elements of ",
                  to_string(tensor), " overlap or lose alignment. Strides count bytes");
    }
    inside = saturating_multiply(stride, length);
  }
  return {};
}

Result<> fill_in(Blob& /*blob*/) { return {}; }

Result<> fill_in(Tensor& tensor) {
  if (element_size(tensor.dtype) == 0) {
    return fail(Code::unknown_format, "unknown dtype ", static_cast<std::uint32_t>(tensor.dtype));
  }
  if (tensor.shape.size() > max_rank) {
    return fail(Code::too_large, "a tensor has rank ", tensor.shape.size(), "; the limit is ",
                max_rank);
  }
  TH_TRY(check_quantization(tensor));
  if (tensor.strides.empty()) {
    tensor.strides = row_major_strides(tensor);
    return {};
  }
  if (tensor.strides.size() != tensor.shape.size()) {
    return fail(Code::invalid_argument, to_string(tensor), " needs ", tensor.shape.size(),
                " strides, not ", tensor.strides.size());
  }
  return check_strides(tensor);
}

Result<> check_planes(const Image& image, const std::vector<PlaneGeometry>& planes) {
  for (std::size_t index = 0; index < planes.size(); ++index) {
    const PlaneGeometry& plane = planes[index];
    if (plane.stride < plane.row_bytes()) {
      return fail(Code::invalid_argument, "plane ", index, " of ", to_string(image),
                  " has a stride of ", plane.stride, " bytes, but a row takes ", plane.row_bytes());
    }
    if ((plane.offset | plane.stride) % element_size(plane.sample) != 0) {
      return fail(Code::invalid_argument, "plane ", index, " of ", to_string(image),
                  " has 16-bit samples, so its offset and stride must be even");
    }
    for (std::size_t other = 0; other < index; ++other) {
      if (plane.offset < end_of(planes[other]) && planes[other].offset < end_of(plane)) {
        return fail(Code::invalid_argument, "planes ", other, " and ", index, " of ",
                    to_string(image), " overlap");
      }
    }
  }
  return {};
}

Result<> fill_in(Image& image) {
  TH_ASSIGN(const PixelFormat* format, find_format(image.format));
  image.format = format->name;
  if (image.width > max_image_side || image.height > max_image_side) {
    return fail(Code::too_large, to_string(image), " is too large: a side is at most ",
                max_image_side, " pixels");
  }
  if (!image.planes.empty() && image.planes.size() != format->planes.size()) {
    return fail(Code::invalid_argument, image.format, " has ", format->planes.size(),
                " planes, not ", image.planes.size());
  }
  const auto planes = plane_geometry(image);
  image.planes.clear();
  for (const PlaneGeometry& plane : planes) image.planes.push_back({plane.offset, plane.stride});
  return check_planes(image, planes);
}

bool same_content(const Blob& actual, const Blob& expected) { return actual == expected; }

bool same_content(const Tensor& actual, const Tensor& expected) {
  return actual.shape == expected.shape && actual.dtype == expected.dtype &&
         (expected.strides.empty() || actual.strides == expected.strides) &&
         (expected.quantization.scales.empty() || actual.quantization == expected.quantization);
}

bool same_content(const Image& actual, const Image& expected) {
  return find_format(actual.format).value_or(nullptr) ==
             find_format(expected.format).value_or(nullptr) &&
         actual.width == expected.width && actual.height == expected.height &&
         actual.modifier == expected.modifier &&
         (expected.planes.empty() || actual.planes == expected.planes);
}

}  // namespace

std::vector<PlaneGeometry> plane_geometry(const Image& image) {
  const auto found = find_format(image.format);
  if (!found) return {};
  const PixelFormat& format = **found;
  const bool stated = image.planes.size() == format.planes.size();
  std::vector<PlaneGeometry> planes;
  for (const auto& [channels, across, down] : format.planes) {
    PlaneGeometry plane{
        .rows = round_up(image.height, down) / down,
        .columns = round_up(round_up(image.width, format.column_group), across) / across,
        .channels = channels,
        .sample = format.sample};
    const Plane packed{planes.empty() ? 0 : end_of(planes.back()), plane.row_bytes()};
    const Plane& place = stated ? image.planes[planes.size()] : packed;
    plane.offset = place.offset;
    plane.stride = place.stride;
    planes.push_back(plane);
  }
  return planes;
}

Result<Layout> complete(Layout layout) {
  TH_TRY(std::visit([](auto& kind) { return fill_in(kind); }, layout));
  const std::uint64_t size = byte_size(layout);
  if (size == 0) {
    return fail(Code::invalid_argument,
                "size 0: a buffer needs at least one byte, and the layout is ", to_string(layout));
  }
  if (size > max_buffer_size) {
    return fail(Code::too_large, "the size of ", to_string(layout),
                size == overflowed ? " overflows 64 bits" : " is too large",
                "; a buffer is at most ", human_size(max_buffer_size));
  }
  return layout;
}

std::uint64_t byte_size(const Layout& layout) {
  return std::visit([](const auto& kind) { return span_of(kind); }, layout);
}

bool matches(const Layout& actual, const Layout& expected) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) {
        const auto* other = std::get_if<Kind>(&expected);
        return other != nullptr && same_content(kind, *other);
      },
      actual);
}

std::string to_string(const Layout& layout) {
  if (const auto* image = std::get_if<Image>(&layout)) {
    return concat(printable(image->format), ' ', image->width, 'x', image->height);
  }
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    std::vector<std::string> lengths;
    lengths.reserve(tensor->shape.size());
    for (const std::uint64_t length : tensor->shape) lengths.push_back(concat(length));
    return concat(to_string(tensor->dtype), '[', join(lengths, ","), ']');
  }
  return concat(byte_size(layout), " bytes");
}

}  // namespace tensorheap
