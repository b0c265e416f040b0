// Exporting arrays by DLPack. NumPy's own export depends on its version: before 2.1 it refuses
// read-only arrays and has no flag for them, and none has bfloat16.
#pragma once

#include <array>

#include <nanobind/ndarray.h>

#include "calls.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::python {

/// DLPack's codes for the types that NumPy lacks.
inline constexpr auto foreign_types = std::to_array<std::pair<DType, nb::dlpack::dtype_code>>({
    {DType::bfloat16, nb::dlpack::dtype_code::Bfloat},
    {DType::float8_e4m3fn, nb::dlpack::dtype_code{10}},
    {DType::float8_e4m3fnuz, nb::dlpack::dtype_code{11}},
    {DType::float8_e5m2, nb::dlpack::dtype_code{12}},
    {DType::float8_e5m2fnuz, nb::dlpack::dtype_code{13}},
    {DType::float8_e8m0fnu, nb::dlpack::dtype_code{14}},
});

/// Implements __dlpack__ for a NumPy array, whose elements may be the bits of one of those.
nb::object export_dlpack(nb::handle array, DType bits_of, const nb::kwargs& options);

}  // namespace tensorheap::python
