#include "direct.hpp"

#include <structmember.h>

#include <algorithm>
#include <cstddef>
#include <vector>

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
  PyTypeObject* owner;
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
  if (self == nullptr || !PyObject_TypeCheck(self, unbound.owner)) {
    return Py_NewRef(unbound.method.ptr());
  }
  return for_python(
      [&] { return Box<BoundStep>::make({call_step, unbound.step, nb::borrow(self)}); });
}

void define_step_types() {
  Box<UnboundStep>::define("tensorheap._native.UnboundStep", "__enter__ or __exit__.",
                           {{Py_tp_descr_get, reinterpret_cast<void*>(bind_step)}});
  static std::array<PyMemberDef, 2> members = {
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Box<BoundStep>, value.call), READONLY}}};
  Box<BoundStep>::define(
      "tensorheap._native.BoundStep", "__enter__ or __exit__ of one object.",
      {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)}, {Py_tp_members, members.data()}},
      Py_TPFLAGS_HAVE_VECTORCALL);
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
  return PyTuple_Size(keywords) == 1 && PyTuple_GetItem(keywords, 0) == timeout;
}

PyObject* call_method(nb::handle function, PyObject* self, PyObject* const* arguments,
                      Py_ssize_t count, PyObject* keywords) noexcept {
  return for_python([&] {
    const Py_ssize_t named = keywords == nullptr ? 0 : PyTuple_Size(keywords);
    std::vector<PyObject*> all(1 + count + named, self);
    std::copy_n(arguments, count + named, all.begin() + 1);
    return nb::steal(PyObject_Vectorcall(function.ptr(), all.data(), count + 1, keywords));
  });
}

void make_context_manager(nb::handle type, WithStep enter, WithStep exit) {
  if (Box<BoundStep>::type == nullptr) define_step_types();
  for (const auto& [name, step] : {std::pair("__enter__", enter), std::pair("__exit__", exit)}) {
    type.attr(name) = Box<UnboundStep>::make({step, reinterpret_cast<PyTypeObject*>(type.ptr()),
                                              make_method(type, {name, step, METH_VARARGS})});
  }
}

}  // namespace tensorheap::python
