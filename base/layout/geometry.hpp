// Where a layout's bytes are. A size that varies counts at its bound, and nothing here allocates.
#pragma once

#include "tensorheap/layout.hpp"

namespace tensorheap {

/// Plane `index` of an `image` in `format`: where the image says, or else packed.
[[nodiscard]] PlaneGeometry plane_at(const Image& image, const PixelFormat& format,
                                     std::size_t index);

/// Whether no row of a complete `image` is padded.
[[nodiscard]] bool has_packed_rows(const Image& image);

/// Whether its elements follow one another in row-major order.
[[nodiscard]] bool is_row_major(const Tensor& tensor);

/// Overwrites `tensor.strides`, which has one for each axis. As in NumPy, an axis of length 0 steps
/// like one of length 1.
void set_row_major_strides(Tensor& tensor);

/// The room after a layout's bytes for kernels that read past a tensor, as XNNPACK's do.
[[nodiscard]] std::uint64_t spare_bytes(const Layout& layout);

}  // namespace tensorheap
