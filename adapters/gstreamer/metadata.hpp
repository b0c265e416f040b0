// How a GstBuffer's times, flags and caps travel in a frame's metadata. In native byte order:
//
//   "GST1", flags (32 bits), pts, dts, duration (64 bits each), then the caps as text
//
// The lowest four bits of the flags are the picture's orientation, as an index into `orientations`.
// An image's caps leave out what its layout says. Caps of other frames that are too long follow
// the frame's used bytes instead, with a zero after them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugin.hpp"
#include "tensorheap/publisher.hpp"

namespace tensorheap::gst {

struct MetadataHeader {
  std::array<char, 4> magic{'G', 'S', 'T', '1'};
  std::uint32_t flags = 0;
  GstClockTime pts = GST_CLOCK_TIME_NONE;
  GstClockTime dts = GST_CLOCK_TIME_NONE;
  GstClockTime duration = GST_CLOCK_TIME_NONE;
};
static_assert(sizeof(MetadataHeader) == 32);

inline constexpr std::size_t max_inline_caps = max_metadata_size - sizeof(MetadataHeader);
inline constexpr std::size_t max_caps_size = 65536;
inline constexpr std::size_t max_caps_brackets = 64;

/// The values of the tag image-orientation, after the empty one for no tag.
inline constexpr auto orientations = std::to_array<std::string_view>(
    {"", "rotate-0", "rotate-90", "rotate-180", "rotate-270", "flip-rotate-0", "flip-rotate-90",
     "flip-rotate-180", "flip-rotate-270"});

struct Metadata {
  MetadataHeader header;
  /// Empty if the caps follow the frame's used bytes.
  std::string_view caps;
  std::uint32_t orientation = 0;
};

[[nodiscard]] std::string encode_metadata(const GstBuffer* buffer, std::string_view caps,
                                          std::uint32_t orientation);
/// Unset for metadata that tensorheapsink did not write. It borrows from `bytes`.
[[nodiscard]] std::optional<Metadata> decode_metadata(std::span<const std::byte> bytes);

/// The caps of an image, cut to max_inline_caps. `dropped` gets the fields that did not fit.
[[nodiscard]] std::string image_caps_text(const GstCaps* caps, std::vector<std::string>& dropped);
/// Reads a peer's text, which must be fixed caps within the limits.
[[nodiscard]] Result<Owned<GstCaps>> parse_caps(std::string_view text);

}  // namespace tensorheap::gst
