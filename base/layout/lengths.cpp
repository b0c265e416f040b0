#include "layout/lengths.hpp"

#include <algorithm>

#include "layout/geometry.hpp"
#include "layout/record.hpp"

namespace tensorheap {
namespace {

constexpr std::size_t mask_bits = 32;

/// Calls `visit` with each size that varies, in order, and with the field that has it.
template <typename Visit>
void for_each_bound(const Layout& layout, Visit visit) {
  const auto visit_array = [&](const Layout& array, const Field* field) {
    if (std::holds_alternative<Blob>(array)) return;
    const Shape shape = shape_of(array);
    for (std::size_t axis = 0; axis < shape.rank; ++axis) {
      if (varies(shape.lengths[axis])) visit(at_most(shape.lengths[axis]), axis, field);
    }
  };
  visit_array(layout, nullptr);
  for (const Field& field : fields_of(layout)) visit_array(field.layout, &field);
}

/// `axis 0 of float32[<=100,6]`, `the width of field "mask", GRAY8 <=640x<=640,`
std::string name_axis(const Layout& bounds, const Field* field, std::size_t axis) {
  const Layout& array = field != nullptr ? field->layout : bounds;
  std::string name = concat("axis ", axis);
  if (std::holds_alternative<Image>(array)) name = axis == 0 ? "the height" : "the width";
  if (field == nullptr) return concat(name, " of ", to_string(array));
  return concat(name, " of field ", quote(field->name), ", ", to_string(array), ',');
}

/// Whether `shape` is (height, width, channels), as NumPy has the pixels of `layout`.
bool ends_with_channels(const Layout& layout, std::span<const std::uint64_t> shape) {
  const auto* image = std::get_if<Image>(&layout);
  if (image == nullptr || shape.size() != 3) return false;
  const auto format = find_format(image->format);
  return format && (*format)->planes.size() == 1 && (*format)->planes[0].channels == shape[2];
}

Result<> check_shape(const Layout& bounds, const Field* field,
                     std::span<const std::uint64_t> shape) {
  const Layout& array = field != nullptr ? field->layout : bounds;
  const Shape most = shape_of(array);
  if (shape.size() != most.rank && !ends_with_channels(array, shape)) {
    const Failure failure = fail(Code::layout_mismatch, "the shape of ", to_string(array), " has ",
                                 most.rank, most.rank == 1 ? " length" : " lengths",
                                 std::holds_alternative<Image>(array) ? " (height and width)" : "",
                                 ", not ", shape.size());
    return field != nullptr ? fail_in(*field, failure.value()) : failure;
  }
  for (std::size_t axis = 0; axis < most.rank; ++axis) {
    const std::uint64_t length = most.lengths[axis];
    if (varies(length) && shape[axis] > at_most(length)) {
      return fail(Code::too_large, name_axis(bounds, field, axis), " cannot be ", shape[axis],
                  ": its bound is ", at_most(length));
    }
    if (!varies(length) && shape[axis] != length) {
      return fail(Code::layout_mismatch, name_axis(bounds, field, axis), " cannot be ", shape[axis],
                  ": it is fixed at ", length, ". Only a size given as UpTo can vary");
    }
  }
  return {};
}

/// Takes what it needs from the front of `lengths`.
void resize_array(const Layout& bounds, std::span<const std::uint64_t>& lengths, Layout& actual) {
  const std::size_t before = lengths.size();
  const auto take = [&]<typename Length>(Length bound, Length& length) {
    if (!varies(bound)) return;
    length = static_cast<Length>(lengths.front());
    lengths = lengths.subspan(1);
  };
  if (auto* tensor = std::get_if<Tensor>(&actual)) {
    const auto& most = std::get<Tensor>(bounds).shape;
    for (std::size_t axis = 0; axis < most.size(); ++axis) take(most[axis], tensor->shape[axis]);
    if (lengths.size() != before) set_row_major_strides(*tensor);
  } else if (auto* image = std::get_if<Image>(&actual)) {
    const auto& most = std::get<Image>(bounds);
    take(most.height, image->height);
    take(most.width, image->width);
    if (!varies(most.width) || !has_packed_rows(most)) return;
    const PixelFormat& format = **find_format(most.format);
    for (std::size_t index = 0; index < image->planes.size(); ++index) {
      image->planes[index].stride = plane_at(*image, format, index).row_bytes();
    }
  }
}

}  // namespace

PlainShape split_shape(std::span<const std::uint64_t> shape) {
  PlainShape plain;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    plain.lengths.push_back(at_most(shape[axis]));
    if (varies(shape[axis]) && axis < mask_bits) plain.varying_axes |= 1U << axis;
  }
  return plain;
}

std::vector<std::uint64_t> join_shape(PlainShape plain) {
  for (std::size_t axis = 0; axis < plain.lengths.size(); ++axis) {
    const bool is_bound = axis < mask_bits && (plain.varying_axes >> axis & 1) != 0;
    plain.lengths[axis] = length_or_bound(plain.lengths[axis], is_bound);
  }
  return std::move(plain.lengths);
}

Shape shape_of(const Layout& layout) {
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    Shape shape{.rank = std::min(tensor->shape.size(), max_rank)};
    std::copy_n(tensor->shape.begin(), shape.rank, shape.lengths.begin());
    return shape;
  }
  if (const auto* image = std::get_if<Image>(&layout)) {
    const auto widen = [](std::uint32_t side) {
      return length_or_bound<std::uint64_t>(at_most(side), varies(side));
    };
    return {{widen(image->height), widen(image->width)}, 2};
  }
  return {{byte_size(layout)}, 1};
}

std::size_t count_varying(const Layout& layout) {
  std::size_t count = 0;
  for_each_bound(layout, [&](auto... /*bound*/) { ++count; });
  return count;
}

bool varies(const Layout& layout) { return count_varying(layout) != 0; }

Layout largest(Layout layout) {
  const auto settle = [](Layout& array) {
    if (auto* tensor = std::get_if<Tensor>(&array)) {
      for (std::uint64_t& length : tensor->shape) length = at_most(length);
    } else if (auto* image = std::get_if<Image>(&array)) {
      image->width = at_most(image->width);
      image->height = at_most(image->height);
    }
  };
  settle(layout);
  if (auto* blob = std::get_if<Blob>(&layout)) {
    for (Field& field : blob->fields) settle(field.layout);
  }
  return layout;
}

std::vector<std::uint64_t> largest_lengths(const Layout& bounds) {
  std::vector<std::uint64_t> lengths;
  for_each_bound(bounds, [&](std::uint64_t bound, auto... /*place*/) { lengths.push_back(bound); });
  return lengths;
}

Result<> check_lengths(const Layout& bounds, std::span<const std::uint64_t> lengths) {
  Result<> outcome;
  std::size_t count = 0;
  for_each_bound(bounds, [&](std::uint64_t bound, std::size_t axis, const Field* field) {
    if (outcome && count < lengths.size() && lengths[count] > bound) {
      outcome = fail(Code::protocol, "a peer says that ", name_axis(bounds, field, axis), " is ",
                     lengths[count], ", beyond its bound of ", bound);
    }
    ++count;
  });
  if (count == lengths.size()) return outcome;
  return fail(Code::protocol, "a peer sent ", lengths.size(), " sizes for ", to_string(bounds),
              ", which has ", count, " that vary");
}

Result<> choose_lengths(const Layout& bounds, std::string_view field,
                        std::span<const std::uint64_t> shape, std::span<std::uint64_t> lengths) {
  const Field* chosen = nullptr;
  if (!field.empty()) {
    TH_ASSIGN(chosen, find_field(bounds, field));
  } else if (!fields_of(bounds).empty()) {
    return fail(Code::invalid_argument, to_string(bounds), " is a record. Name one of its fields");
  }
  TH_TRY(check_shape(bounds, chosen, shape));
  std::size_t next = 0;
  for_each_bound(bounds, [&](std::uint64_t /*bound*/, std::size_t axis, const Field* owner) {
    if (owner == chosen) lengths[next] = shape[axis];
    ++next;
  });
  return {};
}

void apply_lengths(const Layout& bounds, std::span<const std::uint64_t> lengths, Layout& actual) {
  resize_array(bounds, lengths, actual);
  const auto fields = fields_of(bounds);
  for (std::size_t index = 0; index < fields.size(); ++index) {
    resize_array(fields[index].layout, lengths, std::get<Blob>(actual).fields[index].layout);
  }
}

}  // namespace tensorheap
