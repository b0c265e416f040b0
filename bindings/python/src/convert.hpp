// Plain values between Python and C++. The Python side of each is in tensorheap/_layout.py.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "calls.hpp"
#include "tensorheap/tensorheap.hpp"

namespace tensorheap::python {

/// Any Python integer from 0 to `limit`. `what` names it in errors.
std::uint64_t to_unsigned(nb::handle value, std::string_view what,
                          std::uint64_t limit = std::numeric_limits<std::uint64_t>::max());
std::uint32_t to_uint32(nb::handle value, std::string_view what);
std::string to_text(nb::handle value, std::string_view what);
/// None, one string or several.
std::vector<std::string> to_texts(nb::handle value, std::string_view what);
/// Seconds, or None for ever.
Timeout to_timeout(nb::handle seconds);
/// An integer, or anything with fileno().
int to_fd(nb::handle file);

/// Where `value` stands among `names`, in any letter case.
std::size_t to_index(nb::handle value, std::string_view what,
                     std::initializer_list<std::string_view> names);
/// `names` are those of the enumerators from 0 up.
template <typename Enum>
Enum to_enum(nb::handle value, std::string_view what,
             std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(to_index(value, what, names));
}

/// A Blob, Tensor or Image, or a size in bytes.
Layout to_layout(nb::handle layout);
/// A Needs, or None.
Needs to_needs(nb::handle needs);
Region to_region(nb::handle region);

nb::object to_python(std::string_view text);
nb::object layout_to_python(const Layout& layout);
nb::object to_python(const Traits& traits);
nb::object to_python(const Region& region);

}  // namespace tensorheap::python
