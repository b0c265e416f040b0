#include "metadata.hpp"

#include <algorithm>
#include <cstring>

#include "error/fail.hpp"

namespace tensorheap::gst {
namespace {

/// The buffer flags that describe the contents. The bits from GST_BUFFER_FLAG_LAST up are for
/// video.
constexpr std::uint32_t travelling_flags =
    GST_BUFFER_FLAG_DISCONT | GST_BUFFER_FLAG_RESYNC | GST_BUFFER_FLAG_CORRUPTED |
    GST_BUFFER_FLAG_MARKER | GST_BUFFER_FLAG_HEADER | GST_BUFFER_FLAG_GAP |
    GST_BUFFER_FLAG_DROPPABLE | GST_BUFFER_FLAG_DELTA_UNIT | GST_BUFFER_FLAG_DECODE_ONLY |
    ~(std::uint32_t{GST_BUFFER_FLAG_LAST} - 1);

std::string structure_text(const GstStructure* structure) {
  std::string text = Owned<gchar>(gst_structure_to_string(structure)).get();
  if (text.ends_with(';')) text.pop_back();
  return text;
}

/// GStreamer's parser recurses at each of these. Their count bounds its depth, however they are
/// quoted.
std::size_t count_brackets(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return c == '<' || c == '{' || c == '['; });
}

}  // namespace

std::string encode_metadata(const GstBuffer* buffer, std::string_view caps,
                            std::uint32_t orientation) {
  const MetadataHeader header{.flags = (buffer->mini_object.flags & travelling_flags) | orientation,
                              .pts = buffer->pts,
                              .dts = buffer->dts,
                              .duration = buffer->duration};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  if (caps.size() <= max_inline_caps) bytes += caps;
  return bytes;
}

std::optional<Metadata> decode_metadata(std::span<const std::byte> bytes) {
  Metadata metadata;
  if (bytes.size() < sizeof(MetadataHeader)) return std::nullopt;
  std::memcpy(&metadata.header, bytes.data(), sizeof(MetadataHeader));
  if (metadata.header.magic != MetadataHeader{}.magic) return std::nullopt;
  const std::uint32_t orientation = metadata.header.flags & 0xF;
  if (orientation < orientations.size()) metadata.orientation = orientation;
  metadata.header.flags &= travelling_flags;
  const auto rest = bytes.subspan(sizeof(MetadataHeader));
  metadata.caps = {reinterpret_cast<const char*>(rest.data()), rest.size()};
  return metadata;
}

std::string image_caps_text(const GstCaps* caps, std::vector<std::string>& dropped) {
  const Owned<GstCaps> copy(gst_caps_copy(caps));
  GstStructure* fields = gst_caps_get_structure(copy.get(), 0);
  gst_structure_remove_fields(fields, "format", "drm-format", "width", "height", nullptr);
  if (g_strcmp0(gst_structure_get_string(fields, "multiview-mode"), "mono") == 0) {
    gst_structure_remove_fields(fields, "multiview-mode", "multiview-flags", nullptr);
  }
  while (structure_text(fields).size() > max_inline_caps) {
    std::pair<std::size_t, std::string> longest;
    for (gint index = 0; index < gst_structure_n_fields(fields); ++index) {
      const std::string name = gst_structure_nth_field_name(fields, index);
      const Owned<gchar> value(gst_value_serialize(gst_structure_get_value(fields, name.c_str())));
      longest = std::max(longest, {name.size() + (value ? std::strlen(value.get()) : 0), name});
    }
    gst_structure_remove_field(fields, longest.second.c_str());
    dropped.push_back(longest.second);
  }
  return structure_text(fields);
}

Result<Owned<GstCaps>> parse_caps(std::string_view text) {
  if (text.size() > max_caps_size || count_brackets(text) > max_caps_brackets) {
    return fail(Code::too_large, "caps are limited to ", max_caps_size, " bytes and ",
                max_caps_brackets, " pairs of brackets");
  }
  Owned<GstCaps> caps(gst_caps_from_string(std::string(text).c_str()));
  if (caps && gst_caps_is_fixed(caps.get())) return caps;
  return fail(Code::protocol, "a frame came with ", quote(text.substr(0, max_inline_caps)),
              ", which are not fixed caps");
}

}  // namespace tensorheap::gst
