// Sizes, dtypes, format names, and the escaping of users' text.
#include <algorithm>

#include "input.hpp"
#include "tensorheap/layout.hpp"

using namespace tensorheap;
using namespace tensorheap::testing;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text = FuzzInput(data, size).rest();

  const std::string shown = printable(text);
  require(is_utf8(shown) && is_utf8(quote(text)), "escaped text is UTF-8");
  require(
      std::ranges::none_of(shown, [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; }),
      "escaped text has no control character");
  require(printable(shown) == shown, "escaping twice changes nothing");

  if (const auto bytes = parse_size(text)) {
    require(parse_size(concat(*bytes)).value_or(~*bytes) == *bytes, "a size reads back");
    require(parse_size(to_lower(text)).value_or(~*bytes) == *bytes, "letter case does not count");
    require(!human_size(*bytes).empty(), "a size can be shown");
  } else {
    require_readable(bytes.error());
  }

  if (const auto dtype = parse_dtype(text)) {
    require(parse_dtype(to_string(*dtype)).value_or(DType{}) == *dtype, "a dtype reads back");
  } else {
    require_readable(dtype.error());
  }

  if (const auto format = find_format(text)) {
    require(find_format((*format)->name).value_or(nullptr) == *format, "a format reads back");
  } else {
    require_readable(format.error());
  }
  return 0;
}
