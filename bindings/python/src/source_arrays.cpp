#include "source_arrays.hpp"

#include <algorithm>

#include "convert.hpp"
#include "numpy.hpp"

namespace tensorheap::python {
namespace {

using Shape = std::vector<std::uint64_t>;

Shape shape_of(nb::handle array) {
  const npy_intp* lengths = PyArray_DIMS(as_numpy(array));
  return {lengths, lengths + PyArray_NDIM(as_numpy(array))};
}

std::string shown(const Shape& shape) {
  std::vector<std::string> lengths;
  for (const std::uint64_t length : shape) lengths.push_back(concat(length));
  return concat('(', join(lengths), ')');
}

/// Reads one array, for a whole layout or for one field.
struct SourceReader {
  nb::handle given;
  const Layout& bounds;
  std::string_view field;
  /// Set to what the frame must be resized to, if anything.
  Shape& shape;

  [[nodiscard]] std::string target() const {
    if (field.empty()) return concat("a frame of ", to_string(bounds));
    return concat("the field ", quote(field), " (", to_string(bounds), ')');
  }

  template <typename... Parts>
  [[noreturn]] void mismatch(const Parts&... parts) const {
    raise(Code::layout_mismatch, target(), " was given ", parts...);
  }

  /// A packed NumPy array with the elements of `value`.
  [[nodiscard]] nb::object packed(nb::handle value, DType dtype) const {
    if (PyArray_CheckExact(value.ptr()) && !numpy_lacks(dtype)) {
      PyArrayObject* array = as_numpy(value);
      if (PyArray_TYPE(array) == numpy_types.at(static_cast<std::size_t>(dtype)) &&
          PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array)) {
        return nb::borrow(value);
      }
    }
    nb::object array = imported("tensorheap._interop", "packed_array")(
        value, to_python(to_string(dtype)), to_python(target()));
    if (!PyArray_Check(array.ptr()) || !PyArray_IS_C_CONTIGUOUS(as_numpy(array))) {
      mismatch("something that does not convert to an array");
    }
    return array;
  }

  nb::object operator()(const Blob& /*blob*/) const { return packed(given, DType::uint8); }

  nb::object operator()(const Tensor& tensor) const {
    nb::object array = packed(given, tensor.dtype);
    shape = shape_of(array);
    // A list with no rows does not say how long a row is.
    if (shape.size() == 1 && shape[0] == 0) {
      for (std::size_t axis = 1; axis < tensor.shape.size(); ++axis) {
        shape.push_back(at_most(tensor.shape[axis]));
      }
    }
    if (shape.size() != tensor.shape.size()) mismatch("an array of shape ", shown(shape));
    return array;
  }

  nb::object operator()(const Image& image) const {
    // The library refuses it.
    if (image.modifier != 0) return packed(given, DType::uint8);
    const PixelFormat& format = *unwrap(find_format(image.format));
    if (format.planes.size() == 1) {
      nb::object array = packed(given, format.sample);
      check_planes(image, nb::make_tuple(array));
      return array;
    }
    if (!nb::isinstance<nb::tuple>(given) && !nb::isinstance<nb::list>(given)) {
      return stacked_planes(image, format);
    }
    if (nb::len(given) != format.planes.size()) {
      mismatch(nb::len(given), " planes, and has ", format.planes.size());
    }
    nb::list planes;
    for (const nb::handle plane : given) planes.append(packed(plane, format.sample));
    check_planes(image, nb::tuple(planes));
    return imported("numpy", "concatenate")(planes, nb::arg("axis") = nb::none());
  }

  /// One plane below another, as OpenCV has NV12 and I420.
  [[nodiscard]] nb::object stacked_planes(const Image& image, const PixelFormat& format) const {
    nb::object array = packed(given, format.sample);
    const Shape actual = shape_of(array);
    const bool whole_rows = actual.size() == 1 || (actual.size() == 2 && actual[1] == image.width);
    if (varies(bounds) || !whole_rows) {
      mismatch("one array of shape ", shown(actual), ". Give a tuple of its ", format.planes.size(),
               " planes");
    }
    return array;
  }

  /// Takes the image's size from the first plane.
  void check_planes(const Image& image, const nb::tuple& planes) const {
    const Shape first = shape_of(planes[0]);
    if (first.size() < 2) mismatch("an array of shape ", shown(first));
    shape = {first[0], first[1]};
    // The library names the bound.
    if (std::max(first[0], first[1]) > max_image_side) return;
    const auto geometry = [&] {
      return plane_geometry({.format = image.format,
                             .width = static_cast<std::uint32_t>(shape[1]),
                             .height = static_cast<std::uint32_t>(shape[0])});
    };
    // Formats that store columns in pairs round an odd width up.
    if (!varies(image.width) && first[1] == image.width + std::uint64_t{1}) {
      shape[1] = image.width;
      if (geometry().front().columns != first[1]) shape[1] = first[1];
    }
    std::size_t index = 0;
    for (const PlaneGeometry& plane : geometry()) {
      const Shape actual = shape_of(planes[index]);
      Shape wanted = {plane.rows, plane.columns, plane.channels};
      if (plane.channels == 1 && actual.size() == 2) wanted.pop_back();
      if (actual != wanted) {
        mismatch("shape ", shown(actual), " for plane ", index, ", which takes ", shown(wanted));
      }
      ++index;
    }
  }
};

bool is_mapping(nb::handle value) {
  return PyDict_Check(value.ptr()) || nb::isinstance(value, imported("collections.abc", "Mapping"));
}

}  // namespace

SourceArrays::SourceArrays(nb::handle given, const Layout& bounds) {
  import_numpy();
  if (fields_of(bounds).empty()) {
    add(given, bounds, {});
    return;
  }
  if (!is_mapping(given)) {
    raise(Code::layout_mismatch, "a frame of ", to_string(bounds),
          " takes a mapping from the names of its fields to arrays, not ", class_name(given));
  }
  for (const nb::handle name : given) {
    const Field& field = *unwrap(find_field(bounds, to_text(name, "a field's name")));
    add(nb::object(given[name]), field.layout, field.name);
  }
}

void SourceArrays::add(nb::handle given, const Layout& bounds, std::string_view field) {
  Array& array = arrays_.emplace_back();
  array.field = field;
  PyArrayObject* source = as_numpy(
      owners_.emplace_back(std::visit(SourceReader{given, bounds, field, array.shape}, bounds)));
  array.bytes = {static_cast<const std::byte*>(PyArray_DATA(source)),
                 static_cast<std::size_t>(PyArray_NBYTES(source))};
}

bool SourceArrays::large() const {
  constexpr std::size_t large_bytes = 256 << 10;
  return std::ranges::any_of(arrays_,
                             [](const Array& array) { return array.bytes.size() >= large_bytes; });
}

}  // namespace tensorheap::python
