// The way to the coroutines, which are in tensorheap/_asyncio.py and _asyncio_calls.py.
#pragma once

#include "convert.hpp"

namespace tensorheap::python {

inline nb::object coroutine(const char* name) { return imported("tensorheap._asyncio", name); }
inline nb::object call_coroutine(const char* name) {
  return imported("tensorheap._asyncio_calls", name);
}

/// A timeout as a coroutine takes it: a float that is not negative, or None.
inline nb::object checked_seconds(nb::handle seconds) {
  const Timeout timeout = to_timeout(seconds);
  if (timeout == forever) return nb::none();
  return nb::float_(std::chrono::duration<double>(timeout).count());
}

/// A method that takes a timeout, and starts the coroutine `name`.
inline auto timed_coroutine(const char* name) {
  return [name](nb::handle self, nb::handle timeout) {
    return coroutine(name)(self, checked_seconds(timeout));
  };
}

/// Has the tasks that wait on `endpoint` look again, after a change that its fd does not show.
inline void wake_tasks(nb::handle endpoint) {
  static const nb::handle waiting = imported("tensorheap._asyncio", "waiting").release();
  if (PyDict_Size(waiting.ptr()) > 0) coroutine("wake")(endpoint);
}

}  // namespace tensorheap::python
