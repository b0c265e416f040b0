// Values as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorheap::cli {

/// "250ms", "12s", "3m05s", "2h10m", "4d03h".
[[nodiscard]] std::string human_age(std::uint64_t nanoseconds);

/// "850us", "12.5ms", "145ms", "1.4s", and then as human_age().
[[nodiscard]] std::string human_delay(std::uint64_t nanoseconds);

/// "37%".
[[nodiscard]] std::string percent(double share);

/// With one digit after the point.
[[nodiscard]] std::string decimal(double value);

/// "1 buffer", "2 buffers".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);

/// The login name, or the number if it has none.
[[nodiscard]] const std::string& user_name(std::uint32_t uid);

/// "-" for an empty text, so that a table's columns stay countable.
[[nodiscard]] std::string or_dash(std::string_view text);

[[nodiscard]] std::vector<std::string> split(std::string_view text, char separator);

/// Lines of at most `width` columns, each indented and ended. A newline in `text` starts a
/// paragraph.
[[nodiscard]] std::string wrap(std::string_view text, std::size_t width, std::size_t indent = 0);

}  // namespace tensorheap::cli
