// Exporting arrays by DLPack. NumPy's own export depends on its version: before 2.1 it refuses
// read-only arrays and has no flag for them, and none has bfloat16.
#pragma once

#include "calls.hpp"

namespace tensorheap::python {

/// Implements __dlpack__ for a NumPy array, whose uint16 elements may be the bits of `bfloat16`.
nb::object export_dlpack(nb::handle array, bool bfloat16, const nb::kwargs& options);

}  // namespace tensorheap::python
