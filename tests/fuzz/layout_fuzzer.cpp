// Layouts and needs as a peer sends them: whatever is accepted lies within the size it claims.
#include "layout/fit.hpp"
#include "layouts.hpp"
#include "proto/convert.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

namespace {

__extension__ using Wide = unsigned __int128;

/// Worked out again here, in arithmetic that cannot overflow.
void require_within(const Layout& layout, std::uint64_t size) {
  require(size > 0 && size <= max_buffer_size, "the size is in range");
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    Wide end = element_size(tensor->dtype);
    require(end > 0 && tensor->strides.size() == tensor->shape.size(), "a tensor is complete");
    for (std::size_t axis = 0; axis < tensor->shape.size(); ++axis) {
      end += Wide{tensor->shape[axis] - 1} * tensor->strides[axis];
      require(end <= size, "a tensor's last element is within its size");
    }
  } else if (const auto* image = std::get_if<Image>(&layout); image && image->modifier == 0) {
    for (const PlaneGeometry& plane : plane_geometry(*image)) {
      const Wide end = Wide{plane.rows - 1} * plane.stride + plane.offset + plane.row_bytes();
      require(end <= size, "a plane's last row is within its size");
    }
  }
}

void check(const Layout& layout, const std::vector<Party>& parties) {
  require(is_utf8(to_string(layout)), "any layout can be shown");
  if (const auto whole = complete(layout)) {
    require_within(*whole, byte_size(*whole));
    require(complete(*whole).value_or(Layout{}) == *whole, "completing twice changes nothing");
    require(from_proto(to_proto(*whole)) == *whole, "a layout survives the protocol");
  } else {
    require_readable(whole.error());
  }
  if (const auto fitted = fit(layout, parties)) {
    require_within(fitted->layout, fitted->size);
    for (const Party& party : parties) {
      require(!unmet_by_layout(party.needs, fitted->layout, fitted->size), "each party is served");
    }
  } else {
    require_readable(fitted.error());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzInput input(data, size);
  if (input.number() % 4 != 0) {
    const Layout layout = any_layout(input);
    check(layout, {{"one", any_needs(input)}, {"another", any_needs(input)}});
    return 0;
  }
  const google::protobuf::LogSilencer quiet;
  v1::Layout layout;
  v1::Needs needs;
  if (layout.ParseFromString(std::string(input.text())) &&
      needs.ParseFromString(std::string(input.rest()))) {
    check(from_proto(layout), {{"one", from_proto(needs)}});
  }
  return 0;
}
