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

/// Calls `visit` with each unbroken run of elements, in row-major order, and so skips all padding.
void for_each_run(const Contents& contents,
                  const std::function<void(std::span<const std::byte>)>& visit);

void write_npy(const Contents& contents, OutputFile& file);

/// What a frame's Y, U and V mean, which its layout does not tell.
enum class YuvCoding { bt601, bt709, jpeg };

Result<> write_png(const Contents& contents, YuvCoding coding, OutputFile& file);

}  // namespace tensorheap::cli
