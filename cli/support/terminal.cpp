#include "support/terminal.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cwchar>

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
  if (static_cast<unsigned char>(text[0]) < 0x80) return {};
  // Names are UTF-8, whatever the user's locale is.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  wchar_t character = 0;
  std::mbstate_t state{};
  const std::size_t bytes = std::mbrtowc(&character, text.data(), text.size(), &state);
  const int columns = wcwidth(character);
  uselocale(previous);
  if (bytes > text.size()) return {};
  return {bytes, columns < 0 ? 1 : static_cast<std::size_t>(columns)};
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
