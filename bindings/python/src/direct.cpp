#include "direct.hpp"

#include <cstddef>

namespace tensorheap::python {
namespace {

/// `with` binds two methods each time. Python's own bound methods are tracked by the garbage
/// collector, which makes them a tenth of a hand-off. These cannot be part of a cycle.
struct BoundStep {
  vectorcallfunc call;
  WithStep step;
  nb::object self;
};

struct UnboundStep {
  WithStep step;
  /// The same as an ordinary method, for calls through the class.
  nb::object method;
};

PyObject* call_step(PyObject* callable, PyObject* const* /*arguments*/, std::size_t /*count*/,
                    PyObject* /*keywords*/) {
  const BoundStep& bound = Box<BoundStep>::of(callable);
  return bound.step(bound.self.ptr(), nullptr);
}

PyObject* bind_step(PyObject* descriptor, PyObject* self, PyObject* /*type*/) {
  const UnboundStep& unbound = Box<UnboundStep>::of(descriptor);
  if (self == nullptr || !PyObject_TypeCheck(self, PyDescr_TYPE(unbound.method.ptr()))) {
    return Py_NewRef(unbound.method.ptr());
  }
  return for_python(
      [&] { return Box<BoundStep>::make({call_step, unbound.step, nb::borrow(self)}); });
}

void define_step_types() {
  Box<UnboundStep>::define("tensorheap._native.UnboundStep", "__enter__ or __exit__.");
  Box<UnboundStep>::type->tp_descr_get = bind_step;
  Box<BoundStep>::define("tensorheap._native.BoundStep", "__enter__ or __exit__ of one object.");
  Box<BoundStep>::type->tp_call = PyVectorcall_Call;
  Box<BoundStep>::type->tp_vectorcall_offset = offsetof(Box<BoundStep>, value.call);
  Box<BoundStep>::type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

}  // namespace

nb::object make_method(nb::handle type, const PyMethodDef& method) {
  // Python keeps a pointer to the definition for as long as it runs.
  nb::object descriptor = nb::steal(
      PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), new PyMethodDef(method)));
  if (!descriptor) throw nb::python_error();
  return descriptor;
}

bool only_timeout(PyObject* keywords) {
  // Names in source code are interned. Any other goes the long way.
  static const PyObject* const timeout = PyUnicode_InternFromString("timeout");
  return PyTuple_GET_SIZE(keywords) == 1 && PyTuple_GET_ITEM(keywords, 0) == timeout;
}

void make_context_manager(nb::handle type, WithStep enter, WithStep exit) {
  if (Box<BoundStep>::type == nullptr) define_step_types();
  for (const auto& [name, step] : {std::pair("__enter__", enter), std::pair("__exit__", exit)}) {
    type.attr(name) = Box<UnboundStep>::make({step, make_method(type, {name, step, METH_VARARGS})});
  }
}

}  // namespace tensorheap::python
