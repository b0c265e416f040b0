#include "config/mend.hpp"

#include <algorithm>
#include <array>

#include "config/document.hpp"
#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

using IsValue = std::function<bool(std::string_view)>;
constexpr std::size_t nowhere = std::string_view::npos;

std::string with_plain_marks(std::string_view line) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> marks = {{
      {"\xC2\xA0", " "},
      {"\xE2\x80\x89", " "},
      {"\xE2\x80\xAF", " "},
      {"\xE2\x80\x8B", ""},
      {"\xE2\x80\x98", "'"},
      {"\xE2\x80\x99", "'"},
      {"\xE2\x80\x9C", "\""},
      {"\xE2\x80\x9D", "\""},
      {"\xE2\x80\x9E", "\""},
  }};
  std::string plain(line);
  for (const auto& [mark, replacement] : marks) {
    for (std::size_t at = 0; (at = plain.find(mark, at)) != nowhere;) {
      plain.replace(at, mark.size(), replacement);
    }
  }
  return plain;
}

/// Where the first of `stops` stands, outside quotes; else the size.
std::size_t find_unquoted(std::string_view text, std::string_view stops) {
  char open_quote = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (open_quote == '"' && text[at] == '\\') {
      ++at;
    } else if (open_quote != 0) {
      if (text[at] == open_quote) open_quote = 0;
    } else if (text[at] == '"' || text[at] == '\'') {
      open_quote = text[at];
    } else if (stops.find(text[at]) != nowhere) {
      return at;
    }
  }
  return text.size();
}

bool has_quotes(std::string_view word) { return word.find_first_of("\"'") != nowhere; }

/// `text` with `mend` applied to what lies between its leading and trailing blanks.
std::string within_blanks(std::string_view text, const auto& mend) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == nowhere) return std::string(text);
  const std::size_t end = text.find_last_not_of(" \t") + 1;
  return concat(text.substr(0, first), mend(text.substr(first, end - first)), text.substr(end));
}

/// `text` with `mend(piece, separator)` applied to each piece. The last separator is 0.
std::string mend_pieces(std::string_view text, std::string_view separators, const auto& mend) {
  std::string mended;
  while (true) {
    const std::size_t end = find_unquoted(text, separators);
    const char separator = end == text.size() ? '\0' : text[end];
    mended +=
        within_blanks(text.substr(0, end), [&](auto piece) { return mend(piece, separator); });
    if (end == text.size()) return mended;
    mended += separator;
    text.remove_prefix(end + 1);
  }
}

std::string mend_key(std::string_view key) {
  return mend_pieces(key, ".", [](std::string_view part, char /*separator*/) {
    return has_quotes(part) ? std::string(part) : key_as_written(part);
  });
}

std::string mend_scalar(std::string_view word, const IsValue& is_value) {
  if (has_quotes(word) || is_value(word)) return std::string(word);
  if (const auto truth = truth_in_words(word)) return *truth ? "true" : "false";
  // Whether 1,024 is a whole number, a fraction or a list, only its writer knows.
  const bool numeric = word.find_first_not_of("0123456789, ") == nowhere;
  return numeric ? std::string(word) : quote(word);
}

std::string mend_collection(std::string_view text, const IsValue& is_value) {
  return mend_pieces(text, "[]{},=", [&](std::string_view piece, char separator) {
    return separator == '=' ? mend_key(piece) : mend_scalar(piece, is_value);
  });
}

std::string mend_statement(std::string_view text, const IsValue& is_value) {
  const std::size_t equals = find_unquoted(text, "=");
  if (text.starts_with('[') && equals == text.size()) {
    const std::string_view open = text.starts_with("[[") ? "[[" : "[";
    text.remove_prefix(open.size());
    return concat(open, mend_key(text.substr(0, find_unquoted(text, "]"))),
                  std::string(open.size(), ']'));
  }
  // A line within a list that spans several.
  if (text.starts_with('{')) return mend_collection(text, is_value);
  const std::size_t colon = text.find(": ");
  const std::size_t sign =
      equals == text.size() || colon < find_unquoted(text, "=\"'") ? colon : equals;
  if (sign == nowhere) return mend_collection(text, is_value);
  const auto mend_value = [&](std::string_view value) {
    const bool collection = value.starts_with('[') || value.starts_with('{');
    return collection ? mend_collection(value, is_value) : mend_scalar(value, is_value);
  };
  return concat(mend_key(text.substr(0, sign)), sign == equals ? "=" : " =",
                within_blanks(text.substr(sign + 1), mend_value));
}

}  // namespace

bool has_typographic_marks(std::string_view line) { return with_plain_marks(line) != line; }

std::string mend_line(std::string_view line, const IsValue& is_value) {
  const std::string plain = with_plain_marks(line);
  const std::string_view text = plain;
  std::size_t end = find_unquoted(text, "#;");
  std::size_t comment = end + 1;
  if (const std::size_t slash = find_unquoted(text, "/");
      slash < end && text.substr(slash).starts_with("//")) {
    end = slash;
    comment = slash + 2;
  }
  const std::string code = within_blanks(
      text.substr(0, end), [&](auto statement) { return mend_statement(statement, is_value); });
  return end == text.size() ? code : concat(code, '#', text.substr(comment));
}

}  // namespace tensorheap::daemon
