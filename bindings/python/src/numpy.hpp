// NumPy's C API. Each file that uses it calls import_numpy() first.
#pragma once

#include <array>

#include "calls.hpp"
#include "tensorheap/layout.hpp"
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
// Built with the headers of NumPy 2, it then also loads in NumPy 1.24, whose API is that of 1.23.
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

namespace tensorheap::python {

/// NumPy has these only through ml_dtypes.
constexpr bool numpy_lacks(DType dtype) {
  return dtype == DType::bfloat16 || dtype >= DType::float8_e4m3fn;
}

/// Indexed by DType. Those that NumPy lacks are their bits.
inline constexpr auto numpy_types = std::to_array<int>(
    {NPY_UINT8,     NPY_UINT8,      NPY_INT8,    NPY_UINT16, NPY_INT16,   NPY_UINT32,  NPY_INT32,
     NPY_UINT64,    NPY_INT64,      NPY_FLOAT16, NPY_UINT16, NPY_FLOAT32, NPY_FLOAT64, NPY_BOOL,
     NPY_COMPLEX64, NPY_COMPLEX128, NPY_UINT8,   NPY_UINT8,  NPY_UINT8,   NPY_UINT8,   NPY_UINT8});

/// Static, as is the table of functions that it fills.
static inline void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

inline PyArrayObject* as_numpy(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

}  // namespace tensorheap::python
