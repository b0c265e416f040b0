#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tensorheap::cli {

/// Writes to standard output at once. If the reader is gone, the process ends quietly by SIGPIPE.
void print(std::string_view text);

/// Writes "tensorheap: MESSAGE" to standard error, with control characters escaped.
void print_diagnostic(std::string_view message);

enum class Style { plain, bold, dim, reverse, red, green, yellow };

/// Whether standard output is a terminal that understands escape sequences.
[[nodiscard]] bool smart_terminal();

/// `text` in `style`, on a smart terminal unless $NO_COLOR is set; else `text` as it is.
[[nodiscard]] std::string styled(std::string_view text, Style style);

/// The terminal columns that printable `text` takes.
[[nodiscard]] std::size_t display_width(std::string_view text);

/// Printable `text`, cut to `width` columns with a "~" at the end if it is wider.
[[nodiscard]] std::string clipped(std::string_view text, std::size_t width);

}  // namespace tensorheap::cli
