#include "scope.hpp"

#include <algorithm>
#include <array>

#include <nanobind/ndarray.h>

#include "convert.hpp"
#include "dlpack.hpp"
#include "numpy.hpp"

namespace tensorheap::python {
namespace {

/// The base of a view's arrays.
struct HeldView {
  explicit HeldView(AnyView&& open) : view(std::move(open)) {}
  HeldView(HeldView&&) noexcept = default;
  ~HeldView() {
    if (WithoutGil::main_thread_is_inside()) brief([&] { view = {}; });
  }
  AnyView view;
};

/// Makes arrays over one view. NumPy's C API does it ten times faster than the buffer protocol.
struct ArrayMaker {
  const std::byte* data;
  nb::handle owner;
  bool writable;
  bool bits;
  /// If it is of a whole image: the planes are where this has them.
  const AnyView* view = nullptr;

  [[nodiscard]] PyArray_Descr* descriptor(DType dtype) const {
    if (numpy_lacks(dtype) && !bits) {
      nb::object found =
          imported("tensorheap._interop", "numpy_dtype")(to_python(to_string(dtype)));
      return reinterpret_cast<PyArray_Descr*>(found.release().ptr());
    }
    return PyArray_DescrFromType(numpy_types.at(static_cast<std::size_t>(dtype)));
  }

  [[nodiscard]] nb::object make(std::uint64_t offset, DType dtype, std::size_t rank,
                                const std::uint64_t* shape, const std::uint64_t* strides) const {
    std::array<npy_intp, max_rank> lengths{};
    std::array<npy_intp, max_rank> steps{};
    std::copy_n(shape, rank, lengths.begin());
    std::copy_n(strides, rank, steps.begin());
    // As numbers, since a plane may be in a mapping of its own.
    const auto address = reinterpret_cast<std::uintptr_t>(data) + offset;
    void* const first = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    nb::object array = nb::steal(PyArray_NewFromDescr(
        &PyArray_Type, descriptor(dtype), static_cast<int>(rank), lengths.data(), steps.data(),
        first, writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
    if (!array || PyArray_SetBaseObject(as_numpy(array), owner.inc_ref().ptr()) != 0) {
      throw nb::python_error();
    }
    return array;
  }

  nb::object operator()(const Blob& blob) const {
    if (!blob.fields.empty()) return fields(blob);
    const std::uint64_t stride = 1;
    return make(0, DType::uint8, 1, &blob.size, &stride);
  }

  [[nodiscard, gnu::noinline]] nb::object fields(const Blob& record) const {
    nb::dict views;
    for (const Field& field : record.fields) {
      views[to_python(field.name)] =
          std::visit(ArrayMaker{data + field.offset, owner, writable, bits}, field.layout);
    }
    return views;
  }

  nb::object operator()(const Tensor& tensor) const {
    return make(0, tensor.dtype, tensor.shape.size(), tensor.shape.data(), tensor.strides.data());
  }

  nb::object operator()(const Image& image) const {
    // Tiled or compressed pixels have no rows to index.
    if (image.modifier != 0) return (*this)(Blob{byte_size(image)});
    std::vector<PlaneGeometry> planes = plane_geometry(image);
    for (std::size_t index = 1; view != nullptr && index < planes.size(); ++index) {
      planes[index].offset =
          std::visit([&](auto& open) { return open.plane(index).offset; }, *view);
    }
    if (planes.size() == 1) return plane(planes[0], 3);
    nb::list arrays;
    for (const PlaneGeometry& each : planes) arrays.append(plane(each, each.channels > 1 ? 3 : 2));
    return nb::tuple(arrays);
  }

  [[nodiscard]] nb::object plane(const PlaneGeometry& plane, std::size_t rank) const {
    const std::uint64_t sample = element_size(plane.sample);
    const std::array<std::uint64_t, 3> shape = {plane.rows, plane.columns, plane.channels};
    const std::array<std::uint64_t, 3> strides = {plane.stride, sample * plane.channels, sample};
    return make(plane.offset, plane.sample, rank, shape.data(), strides.data());
  }
};

std::string dtype_name(const nb::dlpack::dtype& dtype) {
  constexpr std::array kinds = {"int", "uint", "float", "handle", "bfloat", "complex"};
  if (dtype.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bool)) return "bool";
  for (const auto& [ours, code] : foreign_types) {
    if (dtype.code == static_cast<std::uint8_t>(code) && dtype.lanes == 1) {
      return std::string(to_string(ours));
    }
  }
  if (dtype.code >= kinds.size() || dtype.lanes != 1) return concat("DLPack type ", +dtype.code);
  return concat(kinds.at(dtype.code), +dtype.bits);
}

/// A NumPy array over any DLPack tensor in CPU memory, and the name of its dtype.
nb::object import_dlpack(nb::handle source) {
  using Foreign = nb::ndarray<nb::ro, nb::device::cpu>;
  auto held = std::make_unique<Foreign>();
  if (!nb::try_cast(source, *held)) throw nb::type_error("expected a DLPack tensor in CPU memory");
  const Foreign& foreign = *held;
  const nb::capsule owner(held.release(),
                          [](void* tensor) noexcept { delete static_cast<Foreign*>(tensor); });
  Tensor tensor{.dtype = unwrap(parse_dtype(dtype_name(foreign.dtype())))};
  for (std::size_t axis = 0; axis < foreign.ndim(); ++axis)
    tensor.shape.push_back(foreign.shape(axis));
  unwrap(complete(tensor));
  for (std::size_t axis = 0; axis < foreign.ndim(); ++axis) {
    tensor.strides.push_back(foreign.stride(axis) * foreign.itemsize());
  }
  const ArrayMaker maker{static_cast<const std::byte*>(foreign.data()), owner, false, true};
  return nb::make_tuple(maker(tensor), to_python(to_string(tensor.dtype)));
}

PyObject* enter_scope(PyObject* self, PyObject* /*arguments*/) {
  return for_python([&] { return ArrayScope::shown(Box<ArrayScope>::of(self).arrays()); });
}

PyObject* exit_scope(PyObject* self, PyObject* /*arguments*/) {
  Box<ArrayScope>::of(self).leave();
  Py_RETURN_NONE;
}

}  // namespace

ArrayScope::ArrayScope(AnyView view, const Region* region)
    : ArrayScope(std::move(view), region, false) {}

ArrayScope ArrayScope::of_bits(AnyView view) { return {std::move(view), nullptr, true}; }

ArrayScope::ArrayScope(AnyView view, const Region* region, bool bits) {
  const nb::object owner = Box<HeldView>::make(HeldView(std::move(view)));
  view_ = &Box<HeldView>::of(owner).view;
  const auto [bytes, layout] = std::visit(
      [](const auto& open) {
        return std::pair(std::span<const std::byte>(open.bytes()), &open.layout());
      },
      *view_);
  ArrayMaker maker{bytes.data(), owner, std::holds_alternative<WriteView>(*view_), bits};
  if (region == nullptr) {
    const auto* tensor = std::get_if<Tensor>(layout);
    maker.view = view_;
    if (bits && tensor != nullptr) bits_of_ = tensor->dtype;
    arrays_ = std::visit(maker, *layout);
    return;
  }
  const Layout part = largest(unwrap(complete(region->layout)));
  if (region->offset > bytes.size() || byte_size(part) > bytes.size() - region->offset) {
    raise(Code::invalid_argument, "region ", quote(region->name), " (", to_string(part),
          " at offset ", region->offset, ") does not fit in a buffer of ", bytes.size(), " bytes");
  }
  maker.data += region->offset;
  arrays_ = std::visit(maker, part);
}

const nb::object& ArrayScope::arrays() const {
  if (!arrays_) raise(Code::closed, "this scope has ended. Call read() or write() for a new one");
  return arrays_;
}

nb::object ArrayScope::shown(const nb::object& arrays) {
  if (!PyDict_CheckExact(arrays.ptr())) return arrays;
  static const nb::handle fields = imported("tensorheap._values", "Fields").release();
  return fields(arrays);
}

nb::object ArrayScope::end() {
  nb::object arrays = std::move(arrays_);
  if (arrays) brief([&] { std::visit([](auto& open) { open.end(); }, *view_); });
  return arrays;
}

void ArrayScope::leave() {
  if (arrays_) freeze(end());
}

nb::object ArrayScope::to_dlpack(const nb::kwargs& options) const {
  if (nb::isinstance<nb::tuple>(arrays())) {
    throw nb::buffer_error(
        "a planar image is several tensors. Enter read() or write(), and export each plane");
  }
  if (nb::isinstance<nb::dict>(arrays_)) {
    const auto message =
        concat("a record is several tensors. Enter read() or write(), and pick a field: ",
               printable(join(to_texts(arrays_, "a field's name"))));
    throw nb::buffer_error(message.c_str());
  }
  return export_dlpack(arrays_, bits_of_, options);
}

void freeze(nb::handle arrays) {
  if (nb::isinstance<nb::tuple>(arrays)) {
    for (const nb::handle plane : arrays) freeze(plane);
  } else if (nb::isinstance<nb::dict>(arrays)) {
    for (const auto [name, view] : nb::borrow<nb::dict>(arrays)) freeze(view);
  } else {
    PyArray_CLEARFLAGS(as_numpy(arrays), NPY_ARRAY_WRITEABLE);
  }
}

void bind_scope(nb::module_& module) {
  import_numpy();
  Box<HeldView>::define("tensorheap._native.View", "Keeps the memory of arrays mapped.");
  module.attr("Scope") = Box<ArrayScope>::define(
      "tensorheap._native.Scope",
      "CPU access to a buffer or frame. Entering it gives an array, a tuple of planes or Fields.");
  make_context_manager(Box<ArrayScope>::type, enter_scope, exit_scope);
  module.def("import_dlpack", import_dlpack);
  nb::list names;
  for (std::uint32_t dtype = 1; dtype < numpy_types.size(); ++dtype) {
    names.append(to_python(to_string(static_cast<DType>(dtype))));
  }
  module.attr("DTYPES") = nb::steal(PyFrozenSet_New(names.ptr()));
}

}  // namespace tensorheap::python
