#include "support/terminal.hpp"

#include <poll.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "error/fail.hpp"
#include "support/command.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

struct Glyph {
  std::size_t bytes = 1;
  std::size_t columns = 1;
};

Glyph first_glyph(std::string_view text) {
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t bytes = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
  if (bytes < 0) return {};
  return {static_cast<std::size_t>(bytes), static_cast<std::size_t>(utf8proc_charwidth(character))};
}

std::string_view environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

void print(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDOUT_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd output{STDOUT_FILENO, POLLOUT, 0};
      poll(&output, 1, -1);
    } else if (errno == EPIPE) {
      // The parent had SIGPIPE ignored or blocked.
      std::_Exit(128 + SIGPIPE);
    } else if (errno != EINTR) {
      print_diagnostic(fail_errno("cannot write the output").value().message);
      std::_Exit(exit_failed);
    }
  }
}

void print_diagnostic(std::string_view message) {
  std::fputs(concat("tensorheap: ", printable(message), '\n').c_str(), stderr);
}

bool smart_terminal() {
  const std::string_view kind = environment_value("TERM");
  return isatty(STDOUT_FILENO) != 0 && !kind.empty() && kind != "dumb" && kind != "unknown";
}

std::string styled(std::string_view text, Style style) {
  static const bool enabled = smart_terminal() && environment_value("NO_COLOR").empty();
  constexpr std::array codes = {0, 1, 2, 7, 31, 32, 33};
  if (!enabled || style == Style::plain || text.empty()) return std::string(text);
  return concat("\x1b[", codes[static_cast<std::size_t>(style)], 'm', text, "\x1b[0m");
}

std::size_t display_width(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text.size();
  std::size_t columns = 0;
  while (!text.empty()) {
    const Glyph glyph = first_glyph(text);
    columns += glyph.columns;
    text.remove_prefix(glyph.bytes);
  }
  return columns;
}

std::string clipped(std::string_view text, std::size_t width) {
  if (display_width(text) <= width) return std::string(text);
  if (width == 0) return {};
  std::size_t end = 0;
  for (std::size_t columns = 0;;) {
    const Glyph glyph = first_glyph(text.substr(end));
    columns += glyph.columns;
    if (columns >= width) return concat(text.substr(0, end), '~');
    end += glyph.bytes;
  }
}

}  // namespace tensorheap::cli
