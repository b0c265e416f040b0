#include "text/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <locale>
#include <optional>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "text/blanks.hpp"

namespace tensorheap {
namespace {

struct CodePoint {
  std::uint32_t value;
  std::size_t length;
};

std::optional<CodePoint> first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return CodePoint{lead, 1};
  // The C++ library's own decoder needs no locale, and no further library in the client.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const auto& decoder = std::use_facet<Decoder>(std::locale::classic());
#pragma GCC diagnostic pop
  const auto* first = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = first;
  char32_t value = 0;
  char32_t* written = &value;
  std::mbstate_t state{};
  decoder.in(state, first, first + text.size(), next, &value, &value + 1, written);
  // Some versions let surrogates through.
  if (written == &value || (value >= 0xD800 && value <= 0xDFFF)) return std::nullopt;
  return CodePoint{value, static_cast<std::size_t>(next - first)};
}

bool moves_the_cursor(std::uint32_t value) {
  return value < 0x20 || (value >= 0x7F && value < 0xA0) || value == 0x200E || value == 0x200F ||
         (value >= 0x2028 && value <= 0x202E) || (value >= 0x2066 && value <= 0x2069);
}

void append_escape(std::string& text, std::uint32_t value) {
  const int digits = value > 0xFF ? 4 : 2;
  text += digits == 4 ? "\\u" : "\\x";
  for (int shift = 4 * (digits - 1); shift >= 0; shift -= 4) {
    text += "0123456789abcdef"[(value >> shift) & 0xF];
  }
}

std::string escaped(std::string_view text, std::string_view backslashed) {
  std::string result;
  while (!text.empty()) {
    const auto point = first_code_point(text);
    if (!point) {
      append_escape(result, static_cast<unsigned char>(text[0]));
    } else if (moves_the_cursor(point->value)) {
      append_escape(result, point->value);
    } else {
      if (backslashed.find(text[0]) != std::string_view::npos) result += '\\';
      result += text.substr(0, point->length);
    }
    text.remove_prefix(point ? point->length : 1);
  }
  return result;
}

std::optional<std::uint64_t> bytes_per_unit(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!rest.empty() && rest != "b" && rest != "i" && rest != "ib") return std::nullopt;
  std::uint64_t bytes = 1;
  for (std::size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

/// Of digits and points. libc++ has no from_chars for a double, and strtod obeys the locale.
std::optional<double> decimal_value(std::string_view number) {
  const std::size_t point = std::min(number.find('.'), number.size());
  const std::string_view fraction = number.substr(std::min(point + 1, number.size()));
  if (point + fraction.size() == 0 || fraction.find('.') != std::string_view::npos) {
    return std::nullopt;
  }
  double digits = 0;
  double scale = 1;
  for (const char digit : number.substr(0, point)) digits = digits * 10 + (digit - '0');
  constexpr std::size_t significant = 20;
  for (const char digit : fraction.substr(0, significant)) {
    digits = digits * 10 + (digit - '0');
    scale *= 10;
  }
  return digits / scale;
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const auto& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string printable(std::string_view text) { return escaped(text, ""); }

std::string quote(std::string_view text) { return concat('"', escaped(text, "\"\\"), '"'); }

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto point = first_code_point(text);
    if (!point) return false;
    text.remove_prefix(point->length);
  }
  return true;
}

std::string to_lower(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string human_size(std::uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  constexpr std::array units = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  const auto tenths = std::lround(value * 10);
  return concat(tenths / 10, '.', tenths % 10, units[unit]);
}

Result<std::uint64_t> parse_size(std::string_view text) {
  const std::string_view trimmed = without_blanks(text);
  const std::string_view number = trimmed.substr(0, trimmed.find_first_not_of("0123456789."));
  const auto unit = bytes_per_unit(to_lower(without_blanks(trimmed.substr(number.size()))));
  const std::optional<double> value = decimal_value(number);
  if (!unit || !value) {
    return fail(Code::invalid_argument, quote(text),
                " is not a size. Write it like 4096, 64M, 64 MiB or 1.5GB");
  }
  const bool whole = number.find('.') == std::string_view::npos;
  if (!whole && *unit == 1) {
    return fail(Code::invalid_argument, quote(text), " is not a whole number of bytes");
  }
  const double approximate = *value * static_cast<double>(*unit);
  if (approximate >= 0x1p63) {
    return fail(Code::too_large, quote(text), " is too large: a size must be below 8 EiB");
  }
  if (!whole) return static_cast<std::uint64_t>(std::llround(approximate));
  std::uint64_t count = 0;
  std::from_chars(number.data(), number.data() + number.size(), count);
  return saturating_multiply(count, *unit);
}

}  // namespace tensorheap
