// Checking a layout, and showing it.
#include "tensorheap/layout.hpp"

#include <algorithm>
#include <cmath>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "layout/geometry.hpp"
#include "layout/record.hpp"

namespace tensorheap {
namespace {

template <typename Length>
std::string length_text(Length length) {
  return concat(varies(length) ? "<=" : "", at_most(length));
}

/// UpTo{0} is of no use, and is the same number as a plain length with only its top bit set.
template <typename Length>
Result<> check_bound(Length length) {
  if (!varies(length) || at_most(length) != 0) return {};
  return fail(Code::too_large, "a length of ", length,
              " is too large; or if it is UpTo(0), a bound must be at least 1");
}

Failure fail_empty(const Layout& layout) {
  return fail(Code::invalid_argument,
              "size 0: a blob or an image needs at least one byte, and the layout is ",
              to_string(layout));
}

Failure fail_too_large(const Layout& layout, std::uint64_t size) {
  return fail(Code::too_large, "the size of ", to_string(layout),
              size == overflowed ? " overflows 64 bits" : " is too large", "; a buffer is at most ",
              human_size(max_buffer_size));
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
  if (scales.size() > 1 && axis < tensor.shape.size() && varies(tensor.shape[axis])) {
    return fail(Code::invalid_argument, "axis ", axis, " of ", to_string(tensor),
                " has a quantization scale for each index, so its length cannot vary");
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

/// An empty tensor takes no bytes, but whoever makes an array of it multiplies its other lengths.
Result<> check_empty(const Tensor& tensor) {
  Tensor filled = std::get<Tensor>(largest(tensor));
  std::ranges::replace(filled.shape, std::uint64_t{0}, 1);
  const std::uint64_t size =
      std::max(byte_size(filled), byte_size(Tensor{filled.shape, filled.dtype}));
  if (size > max_buffer_size) return fail_too_large(tensor, size);
  return {};
}

Result<> fill_in(Blob& blob) {
  if (!blob.fields.empty()) return complete_record(blob);
  if (blob.size == 0) return fail_empty(blob);
  return {};
}

Result<> fill_in(Tensor& tensor) {
  if (element_size(tensor.dtype) == 0) {
    return fail(Code::unknown_format, "unknown dtype ", static_cast<std::uint32_t>(tensor.dtype));
  }
  if (tensor.shape.size() > max_rank) {
    return fail(Code::too_large, "a tensor has rank ", tensor.shape.size(), "; the limit is ",
                max_rank);
  }
  for (const std::uint64_t length : tensor.shape) TH_TRY(check_bound(length));
  TH_TRY(check_quantization(tensor));
  const bool stated = !tensor.strides.empty();
  if (stated && tensor.strides.size() != tensor.shape.size()) {
    return fail(Code::invalid_argument, to_string(tensor), " needs ", tensor.shape.size(),
                " strides, not ", tensor.strides.size());
  }
  const bool varying = std::ranges::any_of(tensor.shape, varies<std::uint64_t>);
  if (varying && !is_row_major(tensor)) {
    return fail(Code::invalid_argument, to_string(tensor),
                " is row-major at whatever shape a frame gives it, so it cannot keep the stated "
                "strides. Leave them out");
  }
  if (varying || !stated) {
    tensor.strides.resize(tensor.shape.size());
    set_row_major_strides(tensor);
  }
  if (std::ranges::count(tensor.shape, 0) != 0) return check_empty(tensor);
  return stated && !varying ? check_strides(tensor) : Result<>();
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
  if (image.color > Color::bt2020) {
    return fail(Code::unknown_format, "unknown color ", static_cast<std::uint32_t>(image.color));
  }
  TH_TRY(check_bound(image.width));
  TH_TRY(check_bound(image.height));
  if (at_most(image.width) > max_image_side || at_most(image.height) > max_image_side) {
    return fail(Code::too_large, to_string(image), " is too large: a side is at most ",
                max_image_side, " pixels");
  }
  // The layout of a frame that was resized to nothing is valid, and has its planes.
  if (image.planes.empty() && (image.width == 0 || image.height == 0)) return fail_empty(image);
  if (image.modifier != 0 && (varies(image.width) || varies(image.height))) {
    return fail(Code::invalid_argument, to_string(image),
                " has a modifier, whose tiles depend on the size, so that cannot vary");
  }
  if (!image.planes.empty() && image.planes.size() != format->planes.size()) {
    return fail(Code::invalid_argument, image.format, " has ", format->planes.size(),
                " planes, not ", image.planes.size());
  }
  const auto planes = plane_geometry(image);
  for (const PlaneGeometry& plane : planes) {
    const std::uint64_t end = std::max(end_of(plane), plane.stride);
    if (byte_size(image) == 0 && end > max_buffer_size) return fail_too_large(image, end);
  }
  image.planes.clear();
  for (const PlaneGeometry& plane : planes) image.planes.push_back({plane.offset, plane.stride});
  return check_planes(image, planes);
}

}  // namespace

Result<Layout> complete(Layout layout) {
  TH_TRY(std::visit([](auto& kind) { return fill_in(kind); }, layout));
  const std::uint64_t size = byte_size(layout);
  if (size > max_buffer_size) return fail_too_large(layout, size);
  return layout;
}

std::string to_string(const Layout& layout) {
  if (const auto* image = std::get_if<Image>(&layout)) {
    return concat(printable(image->format), ' ', length_text(image->width), 'x',
                  length_text(image->height),
                  image->color != Color::unknown ? concat(' ', to_string(image->color)) : "",
                  image->full_range ? " full-range" : "");
  }
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    std::vector<std::string> lengths;
    lengths.reserve(tensor->shape.size());
    for (const std::uint64_t length : tensor->shape) lengths.push_back(length_text(length));
    return concat(to_string(tensor->dtype), '[', join(lengths, ","), ']');
  }
  std::vector<std::string> fields;
  for (const Field& field : fields_of(layout)) {
    fields.push_back(concat(printable(field.name), ": ", to_string(field.layout)));
  }
  return fields.empty() ? concat(byte_size(layout), " bytes") : concat('{', join(fields), '}');
}

}  // namespace tensorheap
