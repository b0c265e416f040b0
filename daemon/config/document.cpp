#include "config/document.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <toml++/toml.h>

namespace tensorheap::daemon {
namespace {

const toml::node& as_node(const void* node) { return *static_cast<const toml::node*>(node); }

std::string canonical(std::string_view word) {
  std::string result = to_lower(word);
  std::ranges::replace(result, '-', '_');
  return result;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

/// Suggests the nearest of `known`, and lists them all.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  constexpr std::size_t longest_compared = 64;
  const std::string wanted = canonical(word.substr(0, longest_compared));
  // Without the lengths, every short key would be nearer to "stride" than "stride_alignment" is.
  const auto distance = [&](std::string_view other) {
    const auto edits = static_cast<double>(edit_distance(wanted, other));
    const bool within = other.find(wanted) != std::string_view::npos;
    return edits / static_cast<double>(std::max(wanted.size(), other.size()) * (within ? 4 : 1));
  };
  return concat("Did you mean ", quote(std::ranges::min(known, {}, distance)),
                "? The choices are: ", join({known.begin(), known.end()}));
}

std::string key_as_written(std::string_view key) {
  const bool bare = !key.empty() && std::ranges::all_of(key, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  });
  return bare ? std::string(key) : quote(key);
}

std::string_view line_of(std::string_view text, std::size_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return text.substr(0, text.find_first_of("\r\n"));
}

// toml++ bounds the nesting of values, but recurses without bound over the parts of dotted keys.
Result<> check_nesting(std::string_view text, const std::string& file) {
  constexpr std::size_t most_dots = 64;
  std::size_t line = 1;
  std::size_t dots = 0;
  char previous = 0;
  for (const char letter : text) {
    if (letter == '\n') {
      ++line;
      dots = 0;
    } else if (letter == '.' && previous != '.' && ++dots > most_dots) {
      return fail(Code::bad_file, printable(file), ':', line, ": a line has at most ", most_dots,
                  " dotted parts");
    }
    previous = letter;
  }
  return {};
}

Failure syntax_error(const toml::parse_error& error, std::string_view text,
                     const std::string& file) {
  constexpr std::size_t longest_shown = 120;
  const std::size_t number = error.source().begin.line;
  const std::string_view line = line_of(text, number).substr(0, longest_shown);
  const bool lacks_quotes = line.find_first_of("\"'[") == std::string_view::npos &&
                            line.find('=') != std::string_view::npos;
  return fail(Code::bad_file, printable(file), ':', number, ": `", printable(line),
              "` is not TOML: ", printable(error.description()),
              lacks_quotes ? ". Text, and a size with a unit, go in quotes: \"64M\"" : "");
}

}  // namespace

Result<> Setting::parse(std::string_view text, const std::string& file, const Reader& read) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return fail(Code::bad_file, printable(file), ":1: the file is UTF-16. Save it as UTF-8");
  }
  TH_TRY(check_nesting(text, file));
  try {
    const toml::table top = toml::parse(text);
    return read(Setting(static_cast<const toml::node*>(&top), file, "", ""));
  } catch (const toml::parse_error& error) {
    return syntax_error(error, text, file);
  }
}

Failure Setting::error(const std::string& problem) const {
  return fail(Code::bad_file, printable(*file_), ':', as_node(node_).source().begin.line, ": ",
              path_, ": ", problem);
}

Failure Setting::expected(std::string_view what) const {
  const auto type = static_cast<std::size_t>(as_node(node_).type());
  constexpr std::array<std::string_view, 8> names = {
      "nothing",        "a table",    "a list",        "text",
      "a whole number", "a fraction", "true or false", "a date or time"};
  return error(concat("expected ", what, ", but found ", names[std::min(type, names.size() - 1)]));
}

bool Setting::is_text() const { return as_node(node_).is_string(); }

Result<std::string> Setting::text() const {
  if (!is_text()) return expected("text in quotes");
  const std::string& value = as_node(node_).as_string()->get();
  if (value.find('\0') != std::string::npos) return error("text cannot contain a NUL character");
  return value;
}

Result<bool> Setting::boolean() const {
  const auto* value = as_node(node_).as_boolean();
  if (value == nullptr) return expected("true or false, without quotes");
  return value->get();
}

Result<std::uint64_t> Setting::number(std::uint64_t most) const {
  const auto* value = as_node(node_).as_integer();
  if (value == nullptr) return expected("a whole number");
  if (value->get() < 0) return error(concat(value->get(), " is negative"));
  const auto result = static_cast<std::uint64_t>(value->get());
  if (result > most) return error(concat(result, " is too large; the limit is ", most));
  return result;
}

Result<std::uint64_t> Setting::size(std::uint64_t most) const {
  if (as_node(node_).is_integer()) return number(most);
  if (!is_text()) return expected("a size, such as 4096 or \"64 MiB\"");
  TH_ASSIGN(const std::string written, text());
  TH_ASSIGN(const std::uint64_t bytes, locate(parse_size(written)));
  if (bytes > most) {
    return error(concat(quote(written), " is too large; the limit is ", human_size(most)));
  }
  return bytes;
}

Result<std::size_t> Setting::choice(const std::vector<std::string_view>& choices) const {
  TH_ASSIGN(const std::string written, text());
  const auto found = std::ranges::find(choices, canonical(written));
  if (found != choices.end()) return found - choices.begin();
  return error(concat("unknown value ", quote(written), ". ", suggest(written, choices)));
}

Result<> Setting::each_element(const Reader& read) const {
  const auto* array = as_node(node_).as_array();
  if (array == nullptr) return read(*this);
  for (const toml::node& element : *array) TH_TRY(read(Setting(&element, *file_, path_, key_)));
  return {};
}

Result<> Setting::each_entry(const Reader& read) const {
  const auto* table = as_node(node_).as_table();
  if (table == nullptr) return expected("a table");
  for (const auto& [key, value] : *table) {
    const std::string path = concat(path_, path_.empty() ? "" : ".", key_as_written(key.str()));
    TH_TRY(read(Setting(&value, *file_, path, std::string(key.str()))));
  }
  return {};
}

Result<> Setting::read_fields(const std::vector<Field>& fields) const {
  std::set<std::string_view> seen;
  return each_entry([&](const Setting& entry) -> Result<> {
    const auto field = std::ranges::find(fields, canonical(entry.key()), &Field::key);
    if (field == fields.end()) {
      std::vector<std::string_view> known(fields.size());
      std::ranges::transform(fields, known.begin(), &Field::key);
      return entry.error(concat("unknown key. ", suggest(entry.key(), known)));
    }
    if (!seen.insert(field->key).second) {
      return entry.error(concat(field->key, " is given twice, in different spellings"));
    }
    return field->read(entry);
  });
}

}  // namespace tensorheap::daemon
