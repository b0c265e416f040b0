// Whether a layout is what someone expects.
#include <algorithm>

#include "layout/geometry.hpp"

namespace tensorheap {
namespace {

template <typename Length>
bool admits(Length actual, Length expected) {
  return varies(expected) ? at_most(actual) <= at_most(expected) : actual == expected;
}

bool same_content(const Blob& actual, const Blob& expected) {
  if (actual.fields.size() != expected.fields.size()) return false;
  if (expected.fields.empty()) return actual.size == expected.size;
  // Fields are found by name, so their order does not count.
  return std::ranges::all_of(expected.fields, [&](const Field& wanted) {
    const auto found = std::ranges::find(actual.fields, wanted.name, &Field::name);
    return found != actual.fields.end() && matches(found->layout, wanted.layout) &&
           (expected.size == 0 || found->offset == wanted.offset);
  });
}

bool same_strides(const Tensor& actual, const Tensor& expected) {
  // Those of a tensor that varies say no more than that it is row-major.
  if (std::ranges::any_of(expected.shape, varies<std::uint64_t>)) return is_row_major(actual);
  return actual.strides == expected.strides;
}

bool same_content(const Tensor& actual, const Tensor& expected) {
  return std::ranges::equal(actual.shape, expected.shape, admits<std::uint64_t>) &&
         actual.dtype == expected.dtype &&
         (expected.strides.empty() || same_strides(actual, expected)) &&
         (expected.quantization.scales.empty() || actual.quantization == expected.quantization);
}

bool same_planes(const Image& actual, const Image& expected) {
  if (varies(expected.width) && has_packed_rows(expected)) {
    return has_packed_rows(actual) &&
           std::ranges::equal(actual.planes, expected.planes, {}, &Plane::offset, &Plane::offset);
  }
  const bool strides_vary = varies(actual.width) && has_packed_rows(actual);
  return actual.planes == expected.planes && !strides_vary;
}

bool colors_agree(const Image& one, const Image& other) {
  return one.color == Color::unknown || other.color == Color::unknown ||
         (one.color == other.color && one.full_range == other.full_range);
}

bool same_content(const Image& actual, const Image& expected) {
  return find_format(actual.format).value_or(nullptr) ==
             find_format(expected.format).value_or(nullptr) &&
         admits(actual.width, expected.width) && admits(actual.height, expected.height) &&
         actual.modifier == expected.modifier && colors_agree(actual, expected) &&
         (expected.planes.empty() || same_planes(actual, expected));
}

}  // namespace

bool matches(const Layout& actual, const Layout& expected) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) {
        const auto* other = std::get_if<Kind>(&expected);
        return other != nullptr && same_content(kind, *other);
      },
      actual);
}

}  // namespace tensorheap
