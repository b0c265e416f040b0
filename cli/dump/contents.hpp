#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "dump/output_file.hpp"
#include "tensorheap/layout.hpp"

namespace tensorheap::cli {

/// Bytes, and what they mean. The layout is complete, and lies within the bytes.
struct Contents {
  std::span<const std::byte> bytes;
  Layout layout;
};

/// Plane `index` of an image, as a tensor of (rows, columns, channels).
[[nodiscard]] Contents image_plane(const Contents& image, std::size_t index);

[[nodiscard]] Contents record_field(const Contents& record, const Field& field);

using RunVisitor = std::function<void(std::span<const std::byte>)>;

/// Calls `visit` with each unbroken run of elements, in row-major order, and so skips all padding.
/// A record's fields follow one another.
void for_each_run(const Contents& contents, const RunVisitor& visit);

/// Anything but a record.
void write_npy(const Contents& contents, const RunVisitor& write);
/// One array for each field of a record; anything else is the only array.
void write_npz(const Contents& contents, OutputFile& file);

/// YUV of no known color is taken for BT.601.
Result<> write_png(const Contents& contents, OutputFile& file);

}  // namespace tensorheap::cli
