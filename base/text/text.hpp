#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/result.hpp"

namespace tensorheap {

inline void append_part(std::string& text, std::string_view part) { text += part; }
inline void append_part(std::string& text, char part) { text += part; }
void append_part(std::string& text, std::integral auto part) { text += std::to_string(part); }

/// Joins strings, characters and integers. The client links no formatting library.
template <typename... Parts>
[[nodiscard]] std::string concat(const Parts&... parts) {
  std::string text;
  (append_part(text, parts), ...);
  return text;
}

[[nodiscard]] std::string join(const std::vector<std::string>& parts,
                               std::string_view separator = ", ");

/// `text` with control characters, direction overrides and invalid UTF-8 written as escapes, so
/// that it stays text in a terminal or a log.
[[nodiscard]] std::string printable(std::string_view text);

/// printable(text) in double quotes, with quotes and backslashes escaped.
[[nodiscard]] std::string quote(std::string_view text);

[[nodiscard]] bool is_utf8(std::string_view text);

[[nodiscard]] std::string to_lower(std::string_view text);

/// "512 B", "3.0 MiB".
[[nodiscard]] std::string human_size(std::uint64_t bytes);

/// Reads "4096", "64M", "64 MiB" or "1.5GB", in any letter case. K, M, G and T, alone or with
/// "iB", are powers of 1,024; with "B" they are powers of 1,000.
[[nodiscard]] Result<std::uint64_t> parse_size(std::string_view text);

}  // namespace tensorheap
