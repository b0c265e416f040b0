#include "formats/csv_text.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "error/fail.hpp"

namespace tensorheap::planner {
namespace {

constexpr std::string_view no_break_space = "\xC2\xA0";
constexpr std::string_view narrow_space = "\xE2\x80\xAF";
constexpr std::string_view minus_sign = "\xE2\x88\x92";
constexpr std::string_view decimal_digits = "0123456789";

void append_utf8(std::string& text, std::uint32_t code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::uint32_t lead[] = {0x00, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(lead[tail] | (code >> (6 * tail)));
  for (int shift = 6 * (tail - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80 | ((code >> shift) & 0x3F));
  }
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    const std::uint32_t first = static_cast<unsigned char>(bytes[at]);
    const std::uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    std::uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    append_utf8(text, code);
  }
  return text;
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : {std::string_view(" "), {"\t"}, no_break_space}) {
      skip(text, blank);
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

/// East Asian keyboards type the digits from U+FF10.
std::string with_narrow_digits(std::string_view text) {
  std::string narrow;
  for (; !text.empty(); text.remove_prefix(1)) {
    const bool is_wide = text.substr(0, 3) >= "\xEF\xBC\x90" && text.substr(0, 3) <= "\xEF\xBC\x99";
    if (is_wide) text.remove_prefix(2);
    narrow += is_wide ? static_cast<char>('0' + (text[0] & 0x0F)) : text[0];
  }
  return narrow;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(decimal_digits));
  text.remove_prefix(digits.size());
  return digits;
}

/// Moves groups of three digits, each after the same separator, from `text` to `digits`.
void take_thousands(std::string_view& text, std::string& digits) {
  if (digits.size() > 3 || digits.starts_with('0')) return;
  for (const std::string_view separator :
       {std::string_view(","), {"."}, {" "}, {"'"}, {"_"}, no_break_space, narrow_space}) {
    std::string_view rest = text;
    std::string groups;
    for (std::string_view ahead = rest; skip(ahead, separator); rest = ahead) {
      const std::string_view group = take_digits(ahead);
      if (group.size() != 3) break;
      groups += group;
    }
    // A lone point could as well be a decimal point, and so could a mark before an exponent.
    const bool could_be_decimal =
        groups.size() == 3 && (separator == "." ? !rest.starts_with(',') : rest.starts_with('e'));
    if (groups.empty() || could_be_decimal) continue;
    digits += groups;
    text = rest;
    return;
  }
}

Result<std::int64_t> convert_digits(std::string_view digits, int base, bool negative) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error == std::errc::result_out_of_range) return fail(Code::too_large, "is too large");
  if (error != std::errc() || end != digits.end() || digits.starts_with('-')) {
    return fail(Code::bad_file, "is not a whole number");
  }
  return negative ? -value : value;
}

}  // namespace

Result<std::string> decode_text(std::string_view file) {
  std::string text;
  if (skip(file, "\xFF\xFE")) {
    text = from_utf16(file, false);
  } else if (skip(file, "\xFE\xFF")) {
    text = from_utf16(file, true);
  } else {
    skip(file, "\xEF\xBB\xBF");
    text = file;
  }
  // DOS's end-of-file mark.
  if (text.ends_with('\x1A')) text.pop_back();
  if (text.find('\0') != std::string::npos) {
    return fail(Code::bad_file, "not a CSV file: it holds binary data");
  }
  return text;
}

Result<std::string> RowReader::next_cell() {
  const std::string_view padding = separator_ == '\t' ? " " : " \t";
  rest_.remove_prefix(std::min(rest_.find_first_not_of(padding), rest_.size()));
  std::string cell;
  const bool is_quoted = skip(rest_, "\"");
  for (bool is_open = is_quoted; is_open;) {
    const std::size_t end = rest_.find('"');
    if (end == std::string_view::npos) {
      return fail(Code::bad_file, "line ", row_line_, ": a quote is opened and never closed");
    }
    cell += rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    is_open = skip(rest_, "\"");
    if (is_open) cell += '"';
  }
  line_ += std::ranges::count(cell, '\n');
  const auto end = std::ranges::find_if(rest_, [&](char next) {
    return next == separator_ || next == '\n' || next == '\r' ||
           (separator_ == ' ' && next == '\t');
  });
  const std::string_view plain(rest_.begin(), end);
  rest_.remove_prefix(plain.size());
  return is_quoted ? cell.append(trimmed(plain)) : std::string(trimmed(plain));
}

Result<std::vector<std::string>> RowReader::next() {
  row_line_ = line_;
  std::vector<std::string> cells;
  while (true) {
    TH_ASSIGN(std::string cell, next_cell());
    if (cells.size() == max_columns) {
      return fail(Code::too_large, "line ", row_line_, " has more than ", max_columns, " columns");
    }
    cells.push_back(std::move(cell));
    if (rest_.empty() || skip(rest_, "\r\n") || skip(rest_, "\n") || skip(rest_, "\r")) break;
    rest_.remove_prefix(1);
  }
  ++line_;
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

Result<std::int64_t> parse_whole_number(std::string_view text) {
  constexpr std::int64_t largest_exponent = 19;
  const std::string lower = to_lower(with_narrow_digits(trimmed(text)));
  text = lower;
  const bool negative = skip(text, "-") || skip(text, minus_sign);
  if (!negative) skip(text, "+");
  if (skip(text, "0x")) return convert_digits(text, 16, negative);

  std::string digits(take_digits(text));
  if (digits.empty()) return fail(Code::bad_file, "is not a whole number");
  const bool could_be_thousands = digits.size() <= 3 && !digits.starts_with('0');
  take_thousands(text, digits);
  std::string_view fraction;
  if (skip(text, ".") || skip(text, ",")) fraction = take_digits(text);
  if (could_be_thousands && fraction.size() == 3 && text.empty()) {
    return fail(Code::bad_file, "could mean ", digits, fraction, " or about ", digits,
                "; write it without the point");
  }
  std::int64_t exponent = 0;
  if (skip(text, "e")) {
    skip(text, "+");
    TH_ASSIGN(exponent, convert_digits(std::exchange(text, {}), 10, false));
    if (exponent > largest_exponent) return fail(Code::too_large, "is too large");
  }
  for (; exponent > 0; --exponent) {
    digits += fraction.empty() ? '0' : fraction.front();
    if (!fraction.empty()) fraction.remove_prefix(1);
  }
  if (!text.empty() || fraction.find_first_not_of('0') != std::string_view::npos) {
    return fail(Code::bad_file, "is not a whole number");
  }
  return convert_digits(digits, 10, negative);
}

}  // namespace tensorheap::planner
