#include "convert.hpp"

#include <algorithm>
#include <cmath>

#include "layout/need_fields.hpp"
#include "memory/kind.hpp"

namespace tensorheap::python {
namespace {

constexpr auto any_size = std::numeric_limits<std::uint64_t>::max();

nb::object value_class(const char* name) { return imported("tensorheap._layout", name); }

double to_double(nb::handle value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

template <typename Convert>
auto to_vector(nb::handle items, Convert convert) {
  std::vector<decltype(convert(items))> converted;
  for (const nb::handle item : items) converted.push_back(convert(item));
  return converted;
}

template <typename Item>
nb::list to_list(const std::vector<Item>& items) {
  nb::list list;
  for (const Item& item : items) list.append(item);
  return list;
}

/// An integer or an UpTo.
template <typename Length>
Length to_length(nb::handle value, std::string_view what) {
  const bool is_bound =
      PyIndex_Check(value.ptr()) == 0 && nb::isinstance(value, value_class("UpTo"));
  const nb::object number = is_bound ? value.attr("most") : nb::borrow(value);
  const auto length =
      static_cast<Length>(to_unsigned(number, what, std::numeric_limits<Length>::max()));
  // The top bit would make a bound of it.
  if (varies(length)) {
    raise(Code::too_large, what, " is too large: it overflows ", sizeof(Length) * 8 - 1, " bits");
  }
  return is_bound ? static_cast<Length>(UpTo{length}) : length;
}

template <typename Length>
nb::object describe_length(Length length) {
  return varies(length) ? value_class("UpTo")(at_most(length)) : nb::int_(length);
}

Tensor to_tensor(nb::handle layout) {
  Tensor tensor{.shape = to_vector(layout.attr("shape"),
                                   [](nb::handle length) {
                                     return to_length<std::uint64_t>(length, "a dimension");
                                   }),
                .dtype = unwrap(parse_dtype(to_text(layout.attr("dtype"), "dtype"))),
                .strides = to_vector(layout.attr("strides"), [](nb::handle stride) {
                  return to_unsigned(stride, "a stride");
                })};
  if (const nb::object quantization = layout.attr("quantization"); !quantization.is_none()) {
    tensor.quantization = {
        to_vector(quantization.attr("scales"),
                  [](nb::handle scale) { return static_cast<float>(to_double(scale)); }),
        to_vector(quantization.attr("zero_points"),
                  [](nb::handle point) { return nb::cast<std::int64_t>(point); }),
        to_uint32(quantization.attr("axis"), "axis")};
  }
  return tensor;
}

Plane to_plane(nb::handle plane) {
  return {to_unsigned(plane.attr("offset"), "a plane's offset"),
          to_unsigned(plane.attr("stride"), "a plane's stride")};
}

Image to_image(nb::handle layout) {
  const nb::object color = layout.attr("color");
  return {to_text(layout.attr("format"), "format"),
          to_length<std::uint32_t>(layout.attr("width"), "width"),
          to_length<std::uint32_t>(layout.attr("height"), "height"),
          to_vector(layout.attr("planes"), to_plane),
          to_unsigned(layout.attr("modifier"), "modifier"),
          color.is_none() ? Color::unknown : unwrap(parse_color(to_text(color, "color"))),
          static_cast<bool>(nb::bool_(layout.attr("full_range")))};
}

Blob to_record(nb::handle layout) {
  Blob record{to_unsigned(layout.attr("size"), "a record's size")};
  const nb::tuple offsets(layout.attr("offsets"));
  for (const nb::handle name : layout) {
    const std::size_t index = record.fields.size();
    record.fields.push_back(
        {to_text(name, "a field's name"), to_layout(nb::object(layout[name])),
         index < offsets.size() ? to_unsigned(offsets[index], "a field's offset") : 0});
  }
  if (record.fields.empty()) raise(Code::invalid_argument, "a record needs at least one field");
  return record;
}

nb::object describe(const Blob& blob) {
  if (blob.fields.empty()) return value_class("Blob")(blob.size);
  nb::dict fields;
  nb::list offsets;
  for (const Field& field : blob.fields) {
    fields[to_python(field.name)] = layout_to_python(field.layout);
    offsets.append(field.offset);
  }
  const nb::object record = value_class("Record")(fields);
  return blob.size == 0 ? record : record.attr("at")(offsets, blob.size);
}

nb::object describe(const Tensor& tensor) {
  const auto& [scales, zero_points, axis] = tensor.quantization;
  const nb::object quantization =
      scales.empty() ? nb::none()
                     : value_class("Quantization")(to_list(scales), to_list(zero_points),
                                                   nb::arg("axis") = axis);
  nb::list shape;
  for (const std::uint64_t length : tensor.shape) shape.append(describe_length(length));
  return value_class("Tensor")(shape, to_python(to_string(tensor.dtype)),
                               nb::arg("strides") = to_list(tensor.strides),
                               nb::arg("quantization") = quantization);
}

nb::object describe(const Image& image) {
  nb::list planes;
  for (const Plane& plane : image.planes) planes.append(nb::make_tuple(plane.offset, plane.stride));
  const nb::object color =
      image.color == Color::unknown ? nb::none() : to_python(to_string(image.color));
  return value_class("Image")(to_python(image.format), describe_length(image.width),
                              describe_length(image.height), nb::arg("planes") = planes,
                              nb::arg("modifier") = image.modifier, nb::arg("color") = color,
                              nb::arg("full_range") = image.full_range);
}

}  // namespace

std::string class_name(nb::handle value) { return nb::str(value.type().attr("__name__")).c_str(); }

void wrong_type(nb::handle value, std::string_view what, std::string_view wanted) {
  const auto message = concat(what, " must be ", wanted, ", not ", class_name(value));
  throw nb::type_error(message.c_str());
}

std::uint64_t to_unsigned(nb::handle value, std::string_view what, std::uint64_t limit) {
  if (PyIndex_Check(value.ptr()) == 0) wrong_type(value, what, "an integer");
  const nb::object number = nb::steal(PyNumber_Index(value.ptr()));
  if (!number) throw nb::python_error();
  if (number < nb::int_(0)) raise(Code::invalid_argument, what, " cannot be negative");
  if (number > nb::int_(limit)) {
    raise(Code::too_large, what, " is too large: it overflows ", limit == any_size ? 64 : 32,
          " bits");
  }
  return nb::cast<std::uint64_t>(number);
}

std::uint32_t to_uint32(nb::handle value, std::string_view what) {
  return static_cast<std::uint32_t>(
      to_unsigned(value, what, std::numeric_limits<std::uint32_t>::max()));
}

std::string to_text(nb::handle value, std::string_view what) {
  if (!nb::isinstance<nb::str>(value)) wrong_type(value, what, "a string");
  // Bytes that were not UTF-8 in a file name or an argument reach the library, which names them.
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(value.ptr(), "utf-8", "surrogateescape"));
  if (!bytes) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> to_texts(nb::handle value, std::string_view what) {
  if (value.is_none()) return {};
  if (nb::isinstance<nb::str>(value)) return {to_text(value, what)};
  return to_vector(value, [&](nb::handle item) { return to_text(item, what); });
}

Timeout seconds_to_timeout(nb::handle seconds) {
  if (PyNumber_Check(seconds.ptr()) == 0) wrong_type(seconds, "a timeout", "seconds or None");
  const double nanoseconds = std::ceil(to_double(seconds) * 1e9);
  if (std::isnan(nanoseconds)) raise(Code::invalid_argument, "a timeout cannot be NaN");
  if (nanoseconds >= static_cast<double>(forever.count())) return forever;
  return Timeout(static_cast<Timeout::rep>(std::max(nanoseconds, 0.0)));
}

int to_fd(nb::handle file) {
  const int fd = PyObject_AsFileDescriptor(file.ptr());
  if (fd < 0) throw nb::python_error();
  return fd;
}

std::size_t to_index(nb::handle value, std::string_view what,
                     std::span<const std::string_view> names) {
  const std::string text = to_text(value, what);
  const auto found = std::ranges::find(names, to_lower(text));
  if (found == names.end()) {
    raise(Code::invalid_argument, "unknown ", what, ' ', quote(text),
          ". Use one of: ", join({names.begin(), names.end()}));
  }
  return found - names.begin();
}

Layout to_layout(nb::handle layout) {
  if (PyIndex_Check(layout.ptr()) != 0) return Blob{to_unsigned(layout, "a size")};
  if (nb::isinstance(layout, value_class("Tensor"))) return to_tensor(layout);
  if (nb::isinstance(layout, value_class("Image"))) return to_image(layout);
  if (nb::isinstance(layout, value_class("Record"))) return to_record(layout);
  if (nb::isinstance(layout, value_class("Blob"))) {
    return Blob{to_unsigned(layout.attr("size"), "a size")};
  }
  wrong_type(layout, "a layout", "a Tensor, an Image, a Record, a Blob or a size in bytes");
}

Needs to_needs(nb::handle needs) {
  if (needs.is_none()) return {};
  if (!nb::isinstance(needs, value_class("Needs"))) wrong_type(needs, "needs", "a Needs");
  Needs out{.heaps = to_texts(needs.attr("heaps"), "a heap")};
  for_each_field(need_fields,
                 [&](const auto& field) { set_field(field, out, needs.attr(field.name)); });
  return out;
}

Region to_region(nb::handle region) {
  if (!nb::isinstance(region, value_class("Region"))) wrong_type(region, "a region", "a Region");
  return {to_text(region.attr("name"), "a region's name"),
          to_unsigned(region.attr("offset"), "a region's offset"),
          to_layout(region.attr("layout"))};
}

std::vector<std::uint64_t> to_shape(nb::handle shape) {
  const auto length = [](nb::handle each) { return to_unsigned(each, "a length"); };
  if (PySequence_Check(shape.ptr()) == 0 && PyIndex_Check(shape.ptr()) != 0) return {length(shape)};
  return to_vector(shape, length);
}

Origin to_origin(nb::handle origin) {
  // It may have been through JSON, which makes a list of it.
  if ((!nb::isinstance<nb::tuple>(origin) && !nb::isinstance<nb::list>(origin)) ||
      nb::len(origin) != 3) {
    wrong_type(origin, "an origin", "a tuple of (stream, epoch, sequence)");
  }
  const nb::tuple parts(origin);
  return {to_text(parts[0], "an origin's stream"), to_unsigned(parts[1], "an origin's epoch"),
          to_unsigned(parts[2], "an origin's sequence")};
}

nb::object to_python(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  const char* const start = text.data();
  nb::object decoded = nb::steal(PyUnicode_DecodeUTF8(start, size, "surrogateescape"));
  if (!decoded) throw nb::python_error();
  return decoded;
}

nb::object layout_to_python(const Layout& layout) {
  return std::visit([](const auto& kind) { return describe(kind); }, layout);
}

nb::object to_python(const Traits& traits) {
  const KindOps* kind = find_kind(traits.kind);
  return value_class("Traits")(
      to_python(kind != nullptr ? kind->identifier : "unknown"), traits.contiguous,
      traits.below_4gib, traits.cached, traits.needs_sync,
      traits.device_uuid == Traits{}.device_uuid ? nb::none()
                                                 : to_python(uuid_text(traits.device_uuid)));
}

nb::object to_python(const Region& region) {
  return value_class("Region")(to_python(region.name), region.offset,
                               layout_to_python(region.layout));
}

nb::object to_python(const Origin& origin) {
  static const nb::handle type = imported("tensorheap._values", "Origin").release();
  return type(to_python(origin.stream), origin.epoch, origin.sequence);
}

}  // namespace tensorheap::python
