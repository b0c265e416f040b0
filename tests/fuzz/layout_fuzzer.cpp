// Layouts and needs as a peer sends them: whatever is accepted lies within the size it claims.
#include <algorithm>

#include "layout/fit.hpp"
#include "layout/lengths.hpp"
#include "layouts.hpp"
#include "proto/convert.hpp"
#include "proto/logging.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

namespace {

__extension__ using Wide = unsigned __int128;

/// Worked out again here, in arithmetic that cannot overflow.
void require_within(const Layout& layout, std::uint64_t size) {
  require(size <= max_buffer_size && byte_size(layout) <= size, "the size is in range");
  require(!varies(layout), "actual sizes have no bound among them");
  for (const Field& field : fields_of(layout)) {
    require(field.offset <= size, "a field starts within its record");
    require_within(field.layout, size - field.offset);
  }
  if (const auto* tensor = std::get_if<Tensor>(&layout)) {
    Wide end = element_size(tensor->dtype);
    require(end > 0 && tensor->strides.size() == tensor->shape.size(), "a tensor is complete");
    if (std::ranges::count(tensor->shape, 0) != 0) return;
    for (std::size_t axis = 0; axis < tensor->shape.size(); ++axis) {
      end += Wide{tensor->shape[axis] - 1} * tensor->strides[axis];
      require(end <= size, "a tensor's last element is within its size");
    }
  } else if (const auto* image = std::get_if<Image>(&layout); image && image->modifier == 0) {
    if (image->width == 0 || image->height == 0) return;
    for (const PlaneGeometry& plane : plane_geometry(*image)) {
      const Wide end = Wide{plane.rows - 1} * plane.stride + plane.offset + plane.row_bytes();
      require(end <= size, "a plane's last row is within its size");
    }
  }
}

/// Resizes to lengths as a peer sends them.
void check_resized(const Fitted& fitted, FuzzInput& input) {
  std::vector<std::uint64_t> lengths = largest_lengths(fitted.layout);
  for (std::uint64_t& length : lengths) {
    length = input.number() % 8 == 1 ? input.size() : input.size() % (length + 1);
  }
  if (const auto valid = check_lengths(fitted.layout, lengths); !valid) {
    return require_readable(valid.error());
  }
  Layout actual = largest(fitted.layout);
  apply_lengths(fitted.layout, lengths, actual);
  require_within(actual, fitted.size);
  require(complete(actual).value_or(Layout{}) == actual, "a resized layout is complete");
  require(matches(actual, fitted.layout), "a resized layout matches its bounds");
  require(!unmet_by_layout(fitted.needs, actual, fitted.size), "needs are met at every size");
}

void check(const Layout& layout, const std::vector<Party>& parties, FuzzInput& input) {
  require(is_utf8(to_string(layout)), "any layout can be shown");
  if (const auto whole = complete(layout)) {
    require_within(largest(*whole), byte_size(*whole));
    require(complete(*whole).value_or(Layout{}) == *whole, "completing twice changes nothing");
    require(from_proto(to_proto(*whole)) == *whole, "a layout survives the protocol");
  } else {
    require_readable(whole.error());
  }
  if (const auto fitted = fit(layout, parties)) {
    require_within(largest(fitted->layout), fitted->size);
    check_resized(*fitted, input);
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
    check(layout, {{"one", any_needs(input)}, {"another", any_needs(input)}}, input);
    return 0;
  }
  silence_protobuf();
  v1::Layout layout;
  v1::Needs needs;
  if (layout.ParseFromString(std::string(input.text())) &&
      needs.ParseFromString(std::string(input.rest()))) {
    check(from_proto(layout), {{"one", from_proto(needs)}}, input);
  }
  return 0;
}
