// Calling the client library from Python: the GIL, signals and errors.
#pragma once

#include <type_traits>
#include <utility>

#include <nanobind/nanobind.h>

#include "tensorheap/result.hpp"
#include "text/text.hpp"

namespace tensorheap::python {

namespace nb = nanobind;

/// Throws the exception class that `error.code` stands for.
[[noreturn, gnu::cold, gnu::noinline]] void raise(const Error& error);

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void raise(Code code, const Parts&... parts) {
  raise(Error{code, concat(parts...)});
}

template <typename T>
T unwrap(Result<T> result) {
  // A signal handler ran during the call, and raised.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (!result) raise(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// Gives up the GIL for its lifetime.
class WithoutGil {
 public:
  explicit WithoutGil(bool wanted = true) {
    if (wanted) leave();
  }
  ~WithoutGil() {
    if (state_ != nullptr) enter();
  }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  /// Whether the main thread is in the library, where it may hold a lock and want the GIL.
  static bool main_thread_is_inside() { return main_thread_depth > 0; }
  static void remember_main_thread();
  /// Once a GPU has work on buffers, any call may wait for it, so none keeps the GIL.
  static void from_now_on() {
    static bool counted = false;
    if (!std::exchange(counted, true)) ++main_thread_depth;
  }

 private:
  void leave();
  void enter();

  static inline int main_thread_depth = 0;  // Guarded by the GIL.
  PyThreadState* state_ = nullptr;
};

/// Makes a call that may wait, and returns its value or raises its error.
template <typename Call>
auto blocking(Call&& call) {
  return unwrap([&] {
    const WithoutGil unlocked;
    return call();
  }());
}

/// Makes a call that never waits. It keeps the GIL where that is safe, because getting it back
/// from a busy thread takes milliseconds.
template <typename Call>
auto brief(Call&& call) {
  const WithoutGil unlocked(WithoutGil::main_thread_is_inside());
  return call();
}

/// ClientOptions::keep_waiting for Python: runs signal handlers, and is false once one has raised.
bool run_signal_handlers();

/// An attribute of one of the package's Python modules.
nb::object imported(const char* module, const char* name);

}  // namespace tensorheap::python
