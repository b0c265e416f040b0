// Plain values between Python and C++. The Python side of each is in tensorheap/_layout.py.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "calls.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::python {

std::string class_name(nb::handle value);
/// Raises TypeError: "`what` must be `wanted`, not" the type of `value`.
[[noreturn]] void wrong_type(nb::handle value, std::string_view what, std::string_view wanted);

/// Any Python integer from 0 to `limit`. `what` names it in errors.
std::uint64_t to_unsigned(nb::handle value, std::string_view what,
                          std::uint64_t limit = std::numeric_limits<std::uint64_t>::max());
std::uint32_t to_uint32(nb::handle value, std::string_view what);
std::string to_text(nb::handle value, std::string_view what);
/// None, one string or several.
std::vector<std::string> to_texts(nb::handle value, std::string_view what);
Timeout seconds_to_timeout(nb::handle seconds);
/// Seconds, or None for ever.
inline Timeout to_timeout(nb::handle seconds) {
  return seconds.is_none() ? forever : seconds_to_timeout(seconds);
}
/// An integer, or anything with fileno().
int to_fd(nb::handle file);

/// Where `value` stands among `names`, in any letter case.
std::size_t to_index(nb::handle value, std::string_view what,
                     std::span<const std::string_view> names);

/// Stores `value` in `object`, as the row `field` of its table describes.
template <typename Row, typename Object>
void set_field(const Row& field, Object& object, nb::handle value) {
  auto& member = field.in(object);
  using Member = std::remove_reference_t<decltype(member)>;
  if constexpr (Row::is_flag) {
    member = bool{nb::bool_(value)};
  } else if constexpr (Row::is_choice) {
    member = static_cast<Member>(to_index(value, field.type.noun, field.type.names));
  } else {
    member =
        static_cast<Member>(to_unsigned(value, field.name, std::numeric_limits<Member>::max()));
  }
}

/// A Blob, Tensor, Image or Record, or a size in bytes.
Layout to_layout(nb::handle layout);
/// A Needs, or None.
Needs to_needs(nb::handle needs);
Region to_region(nb::handle region);
/// One length, or several.
std::vector<std::uint64_t> to_shape(nb::handle shape);
Origin to_origin(nb::handle origin);

nb::object to_python(std::string_view text);
nb::object layout_to_python(const Layout& layout);
nb::object to_python(const Traits& traits);
nb::object to_python(const Region& region);
nb::object to_python(const Origin& origin);

}  // namespace tensorheap::python
