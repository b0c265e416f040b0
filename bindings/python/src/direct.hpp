// Python's C API, for the few calls and objects that every frame goes through. There, nanobind's
// argument matching and its table of instances took longer than the hand-off itself.
// Keep to the limited API of Python 3.12, so that one wheel serves that and every later version.
#pragma once

#include <array>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "calls.hpp"

namespace tensorheap::python {

/// Runs `body` for Python, which expects a new reference, or null and an error.
template <typename Body>
[[gnu::flatten]] PyObject* for_python(Body body) noexcept {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const nb::builtin_exception& error) {
    const bool wrong_type = error.type() == nb::exception_type::type_error;
    PyErr_SetString(wrong_type ? PyExc_TypeError : PyExc_RuntimeError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

nb::object make_method(nb::handle type, const PyMethodDef& method);

/// __enter__ or __exit__. It must not look at its arguments.
using WithStep = PyObject* (*)(PyObject* self, PyObject* arguments);
void make_context_manager(nb::handle type, WithStep enter, WithStep exit);

/// A Python object with a T inside. Python code cannot make one.
template <typename T>
struct Box {
  PyObject head;
  T value;

  static inline PyTypeObject* type = nullptr;

  static nb::handle define(const char* name, const char* doc, std::vector<PyType_Slot> slots = {},
                           unsigned flags = 0) {
    slots.push_back({Py_tp_dealloc, reinterpret_cast<void*>(destroy)});
    slots.push_back({Py_tp_doc, const_cast<char*>(doc)});
    slots.emplace_back();
    flags |= Py_TPFLAGS_DISALLOW_INSTANTIATION;
    PyType_Spec spec{name, sizeof(Box), 0, flags, slots.data()};
    type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    if (type == nullptr) throw nb::python_error();
    return type;
  }

  static nb::object make(T&& value) {
    Box* box = spare_count > 0 ? reinterpret_cast<Box*>(PyObject_Init(spares[--spare_count], type))
                               : PyObject_New(Box, type);
    if (box == nullptr) throw nb::python_error();
    new (&box->value) T(std::move(value));
    return nb::steal(&box->head);
  }

  static T& of(nb::handle object) { return reinterpret_cast<Box*>(object.ptr())->value; }

 private:
  // Freed boxes, for the next frame. Guarded by the GIL.
  static inline std::array<PyObject*, 4> spares;
  static inline std::size_t spare_count = 0;

  [[gnu::flatten]] static void destroy(PyObject* object) {
    of(object).~T();
    if (spare_count < spares.size()) {
      spares[spare_count++] = object;
    } else {
      PyObject_Free(object);
    }
    Py_DECREF(reinterpret_cast<PyObject*>(type));
  }
};

/// As nb::cast(T(arguments...)), for a class that nanobind binds.
template <typename T, typename... Arguments>
nb::object make_instance(Arguments&&... arguments) {
  static const nb::handle type = nb::type<T>();
  nb::object instance = nb::inst_alloc(type);
  new (nb::inst_ptr<T>(instance)) T(std::forward<Arguments>(arguments)...);
  nb::inst_mark_ready(instance);
  return instance;
}

/// Whether `keywords`, the names in a call, are just "timeout".
bool only_timeout(PyObject* keywords);

/// Calls `function` with `self` before the arguments of a vectorcall.
PyObject* call_method(nb::handle function, PyObject* self, PyObject* const* arguments,
                      Py_ssize_t count, PyObject* keywords) noexcept;

/// Has the usual calls of a method go straight to `Plain`, and others to nanobind as before. It is
/// `Plain`(self), `Plain`(self, timeout) or `Plain`(self, argument, timeout); the timeout is a
/// keyword, and None if it is left out.
template <auto Plain, typename Class>
void add_shortcut(Class& type, const char* name) {
  using T = typename Class::Type;
  using Self = nb::pointer_and_handle<T>;
  static constexpr bool timed = !std::is_invocable_v<decltype(Plain), Self>;
  static constexpr Py_ssize_t positional =
      std::is_invocable_v<decltype(Plain), Self, nb::handle, nb::handle> ? 1 : 0;
  static const nb::handle general = nb::object(type.attr(name)).release();
  const auto call = [](PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                       PyObject* keywords) -> PyObject* {
    if (count == positional && (keywords == nullptr || (timed && only_timeout(keywords))) &&
        nb::inst_ready(self)) {
      return for_python([&] {
        const Self target{nb::inst_ptr<T>(self), self};
        [[maybe_unused]] const nb::handle timeout =
            keywords != nullptr ? arguments[count] : Py_None;
        if constexpr (positional == 1) {
          return Plain(target, arguments[0], timeout);
        } else if constexpr (timed) {
          return Plain(target, timeout);
        } else {
          return Plain(target);
        }
      });
    }
    return call_method(general, self, arguments, count, keywords);
  };
  type.attr(name) = make_method(
      type, {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)),
             METH_FASTCALL | METH_KEYWORDS, strdup(nb::str(general.attr("__doc__")).c_str())});
}

}  // namespace tensorheap::python
