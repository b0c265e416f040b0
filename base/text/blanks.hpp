#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace tensorheap {

/// `text` without the blanks at its ends.
[[nodiscard]] inline std::string_view without_blanks(std::string_view text) {
  // Text that is pasted from a document often has a no-break, narrow or thin space before its unit.
  constexpr std::array<std::string_view, 5> blanks = {" ", "\t", "\xC2\xA0", "\xE2\x80\xAF",
                                                      "\xE2\x80\x89"};
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

}  // namespace tensorheap
