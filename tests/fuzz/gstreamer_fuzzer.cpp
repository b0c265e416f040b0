// A frame's metadata and caps, as tensorheapsrc gets them from any publisher.
#include "input.hpp"
#include "metadata.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (!gst_is_initialized()) {
    g_setenv("GST_REGISTRY_DISABLE", "yes", true);
    gst_init(nullptr, nullptr);
  }
  const std::string bytes = concat("GST1", FuzzInput(data, size).rest());
  const auto metadata = gst::decode_metadata(as_bytes(std::span(bytes)));
  require(metadata.has_value() == (bytes.size() >= sizeof(gst::MetadataHeader)),
          "a whole header is read");
  if (!metadata) return 0;
  require(metadata->orientation < gst::orientations.size(), "an orientation is known");
  require(bytes.ends_with(metadata->caps), "the caps are what follows the header");
  if (const auto caps = gst::parse_caps(metadata->caps)) {
    require(gst_caps_is_fixed(caps->get()), "caps are fixed");
  } else {
    require_readable(caps.error());
  }
  return 0;
}
