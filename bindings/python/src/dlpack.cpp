#include "dlpack.hpp"

#include <nanobind/ndarray.h>

#include "numpy.hpp"

namespace tensorheap::python {
namespace {

nb::dlpack::dtype_code dlpack_code(PyArrayObject* array, DType bits_of) {
  for (const auto& [ours, code] : foreign_types) {
    if (ours == bits_of) return code;
  }
  using enum nb::dlpack::dtype_code;
  if (PyArray_ISBOOL(array)) return Bool;
  if (PyArray_ISUNSIGNED(array)) return UInt;
  if (PyArray_ISSIGNED(array)) return Int;
  return PyArray_ISCOMPLEX(array) ? Complex : Float;
}

/// An object with __dlpack__, which keeps `array` alive. `Access` is nb::ro or nothing.
template <typename... Access>
nb::object dlpack_producer(nb::handle array, DType bits_of) {
  PyArrayObject* source = as_numpy(array);
  const npy_intp element = PyArray_ITEMSIZE(source);
  std::array<std::size_t, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};
  for (int axis = 0; axis < PyArray_NDIM(source); ++axis) {
    const npy_intp stride = PyArray_STRIDE(source, axis);
    if (stride % element != 0 && PyArray_DIM(source, axis) > 1 && PyArray_SIZE(source) > 0) {
      const auto message = concat("DLPack counts strides in elements, and ", stride,
                                  " bytes is no multiple of ", element);
      throw nb::buffer_error(message.c_str());
    }
    shape.at(axis) = PyArray_DIM(source, axis);
    strides.at(axis) = stride / element;
  }
  const auto code = dlpack_code(source, bits_of);
  const nb::dlpack::dtype dtype{.code = static_cast<std::uint8_t>(code),
                                .bits = static_cast<std::uint8_t>(element * 8),
                                .lanes = 1};
  return nb::cast(nb::ndarray<nb::array_api, Access...>(PyArray_DATA(source), PyArray_NDIM(source),
                                                        shape.data(), array, strides.data(), dtype,
                                                        nb::device::cpu::value));
}

}  // namespace

nb::object export_dlpack(nb::handle array, DType bits_of, const nb::kwargs& options) {
  import_numpy();
  nb::object exported = nb::borrow(array);
  if (options.contains("copy") && nb::bool_(options["copy"])) {
    exported = array.attr("copy")();
    nb::del(options["copy"]);
  }
  // A consumer from before DLPack 1.0 cannot be told that the memory is read-only, and gets it all
  // the same: the mapping is what protects it, since PyTorch ignores the flag too.
  const nb::object producer = PyArray_ISWRITEABLE(as_numpy(exported))
                                  ? dlpack_producer<>(exported, bits_of)
                                  : dlpack_producer<nb::ro>(exported, bits_of);
  return producer.attr("__dlpack__")(**options);
}

}  // namespace tensorheap::python
