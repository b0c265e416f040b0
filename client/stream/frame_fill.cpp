// Resizing a frame, and copying arrays into it. Neither allocates, unless it fails.
#include <algorithm>
#include <cstring>

#include "buffer/mapped_buffer.hpp"
#include "layout/checked.hpp"
#include "layout/geometry.hpp"
#include "layout/lengths.hpp"
#include "layout/record.hpp"
#include "tensorheap/publisher.hpp"

namespace tensorheap {
namespace {

/// A copy of a buffer's lengths, to change until all is known to be valid.
class ProposedLengths {
 public:
  explicit ProposedLengths(const detail::MappedBuffer& buffer) : count_(buffer.lengths().size()) {
    std::ranges::copy(buffer.lengths(), lengths_.begin());
  }
  [[nodiscard]] std::span<std::uint64_t> span() { return {lengths_.data(), count_}; }

 private:
  std::array<std::uint64_t, max_varying_sizes> lengths_ = {};
  std::size_t count_;
};

/// How many bytes an Array of `shape` has, for `layout`'s element type or pixel format.
std::uint64_t packed_size(const Layout& layout, std::span<const std::uint64_t> shape) {
  if (const auto* image = std::get_if<Image>(&layout)) {
    // A format's name is short enough to be stored in place.
    return byte_size(Image{image->format, static_cast<std::uint32_t>(shape[1]),
                           static_cast<std::uint32_t>(shape[0])});
  }
  const auto* tensor = std::get_if<Tensor>(&layout);
  std::uint64_t size = tensor != nullptr ? element_size(tensor->dtype) : 1;
  for (const std::uint64_t length : shape) size = saturating_multiply(size, length);
  return size;
}

/// The shape of an Array that gives none.
Shape implied_shape(const Layout& bounds, const Layout& actual, std::uint64_t bytes) {
  Shape shape = shape_of(actual);
  if (count_varying(bounds) != 1 || !varies(shape_of(bounds).lengths[0])) return shape;
  std::uint64_t& first = shape.lengths[0];
  if (std::holds_alternative<Tensor>(bounds)) {
    const std::uint64_t before = std::exchange(first, 1);
    const std::uint64_t step = packed_size(bounds, shape.span());
    first = step == 0 ? before : round_up(bytes, step) / step;
    return shape;
  }
  // Subsampled planes do not grow with every row, so search for the least height that has room.
  std::uint64_t low = 0;
  for (std::uint64_t high = max_image_side + 1; low < high;) {
    first = (low + high) / 2;
    if (packed_size(bounds, shape.span()) < bytes) {
      low = first + 1;
    } else {
      high = first;
    }
  }
  first = low;
  return shape;
}

Result<> check_bytes(const Layout& bounds, std::span<const std::uint64_t> shape,
                     std::uint64_t bytes) {
  if (const auto* image = std::get_if<Image>(&bounds); image != nullptr && image->modifier != 0) {
    return fail(Code::unsupported, to_string(bounds),
                " has a modifier, so rows cannot be copied into it. Use write()");
  }
  const std::uint64_t wanted = packed_size(bounds, shape);
  if (bytes == wanted) return {};
  std::vector<std::string> lengths;
  for (const std::uint64_t length : shape) lengths.push_back(concat(length));
  return fail(Code::layout_mismatch, "the array has ", bytes, " bytes, but ", to_string(bounds),
              " takes ", wanted, " at the shape (", join(lengths), ')');
}

/// Checks `array` against `buffer`, and notes the lengths that it calls for.
Result<> plan_array(const detail::MappedBuffer& buffer, const Array& array,
                    ProposedLengths& lengths) {
  const Layout* bounds = &buffer.bounds();
  const Layout* actual = &buffer.description().layout;
  const Field* field = nullptr;
  if (!array.field.empty()) {
    TH_ASSIGN(field, find_field(*bounds, array.field));
    actual = &(*find_field(*actual, array.field))->layout;
    bounds = &field->layout;
  }
  Shape implied;
  if (array.shape.empty()) implied = implied_shape(*bounds, *actual, array.bytes.size());
  const auto shape = array.shape.empty() ? implied.span() : std::span(array.shape);
  TH_TRY(choose_lengths(buffer.bounds(), array.field, shape, lengths.span()));
  Result<> fits = check_bytes(*bounds, shape, array.bytes.size());
  if (!fits && field != nullptr) return fail_in(*field, fits.error());
  return fits;
}

Result<> check_one_for_each(const Layout& bounds, std::span<const Array> arrays) {
  if (fields_of(bounds).empty() && arrays.size() != 1) {
    return fail(Code::invalid_argument, to_string(bounds), " takes one array, not ", arrays.size());
  }
  for (const Field& field : fields_of(bounds)) {
    const auto count = std::ranges::count(arrays, field.name, &Array::field);
    if (count == 1) continue;
    return fail(Code::invalid_argument, "field ", quote(field.name), " of ", to_string(bounds),
                count == 0 ? " is missing" : " is given twice", ". Give one array for each field");
  }
  return {};
}

/// Copies the elements from `axis` inwards, and moves `from` past them.
void copy_strided(const Tensor& tensor, std::size_t axis, const std::byte*& from, std::byte* to) {
  const std::uint64_t element = element_size(tensor.dtype);
  const bool is_run = axis + 1 == tensor.shape.size() && tensor.strides[axis] == element;
  if (is_run || axis == tensor.shape.size()) {
    const std::uint64_t size = is_run ? element * tensor.shape[axis] : element;
    std::memmove(to, std::exchange(from, from + size), static_cast<std::size_t>(size));
    return;
  }
  for (std::uint64_t index = 0; index < tensor.shape[axis]; ++index) {
    copy_strided(tensor, axis + 1, from, to + index * tensor.strides[axis]);
  }
}

/// `view` is a WriteView or a FieldView.
void copy_planes(const auto& view, const std::byte* from) {
  for (std::size_t index = 0; index < max_planes; ++index) {
    const auto plane = view.plane(index);
    if (plane.data == nullptr) return;
    const bool packed = plane.stride == plane.row_bytes();
    const std::uint64_t size = plane.row_bytes() * (packed ? plane.rows : 1);
    for (std::uint64_t row = 0; row < (packed ? 1 : plane.rows); ++row, from += size) {
      std::memmove(plane.data + row * plane.stride, from, static_cast<std::size_t>(size));
    }
  }
}

void copy_array(std::span<const std::byte> bytes, const auto& view) {
  if (bytes.empty()) return;
  const Layout& layout = view.layout();
  std::byte* const to = view.data();
  const std::byte* from = bytes.data();
  const auto* tensor = std::get_if<Tensor>(&layout);
  if (std::holds_alternative<Image>(layout)) {
    copy_planes(view, from);
  } else if (tensor != nullptr && !is_row_major(*tensor)) {
    copy_strided(*tensor, 0, from, to);
  } else {
    std::memmove(to, from, bytes.size());
  }
}

}  // namespace

Result<> OutgoingFrame::resize(std::string_view field, std::span<const std::uint64_t> shape) {
  TH_TRY(detail::check_handle(block_, "the frame"));
  ProposedLengths lengths(*block_);
  TH_TRY(choose_lengths(block_->bounds(), field, shape, lengths.span()));
  return block_->set_lengths(lengths.span());
}

Result<> OutgoingFrame::fill(std::span<const Array> arrays) {
  TH_TRY(detail::check_handle(block_, "the frame"));
  ProposedLengths lengths(*block_);
  for (const Array& array : arrays) TH_TRY(plan_array(*block_, array, lengths));
  TH_TRY(check_one_for_each(block_->bounds(), arrays));
  TH_ASSIGN(const WriteView view, write());
  TH_TRY(block_->set_lengths(lengths.span()));
  for (const Array& array : arrays) {
    if (array.field.empty()) {
      copy_array(array.bytes, view);
    } else {
      copy_array(array.bytes, *view.field(array.field));
    }
  }
  return {};
}

}  // namespace tensorheap
