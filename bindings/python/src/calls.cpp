#include "calls.hpp"

#include <pthread.h>
#include <unistd.h>

namespace tensorheap::python {
namespace {

unsigned long main_thread = 0;

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

}  // namespace

nb::object imported(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

void raise(const Error& error) {
  const std::string code(to_string(error.code));
  const nb::object type = imported("tensorheap._errors", "BY_CODE")[code.c_str()];
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(error.message.data(), std::ssize(error.message), "backslashreplace"));
  if (message) PyErr_SetObject(type.ptr(), message.ptr());
  throw nb::python_error();
}

void WithoutGil::remember_main_thread() {
  main_thread = nb::cast<unsigned long>(imported("threading", "main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    if (!on_main_thread()) main_thread_depth = 0;
    main_thread = PyThread_get_thread_ident();
  });
}

void WithoutGil::leave() {
  if (on_main_thread()) ++main_thread_depth;
  state_ = PyEval_SaveThread();
}

void WithoutGil::enter() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // At exit, Python ends a daemon thread here with pthread_exit. Unwinding through a destructor
    // would abort the process, so the thread sleeps until the end instead.
    while (true) pause();
  }
  if (on_main_thread()) --main_thread_depth;
}

bool run_signal_handlers() {
  if (!on_main_thread()) return true;
  const nb::gil_scoped_acquire locked;
  return PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0;
}

}  // namespace tensorheap::python
