#include "formats/whole_number.hpp"

#include <charconv>
#include <utility>

#include "error/fail.hpp"
#include "text/blanks.hpp"

namespace tensorheap::planner {
namespace {

constexpr std::string_view no_break_space = "\xC2\xA0";
constexpr std::string_view narrow_space = "\xE2\x80\xAF";
constexpr std::string_view minus_sign = "\xE2\x88\x92";
constexpr std::string_view decimal_digits = "0123456789";

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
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

Result<std::int64_t> parse_whole_number(std::string_view text) {
  constexpr std::int64_t largest_exponent = 19;
  const std::string lower = to_lower(with_narrow_digits(without_blanks(text)));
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
