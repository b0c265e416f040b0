#include "config/document.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <set>

#include "config/syntax.hpp"
#include "text/blanks.hpp"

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

/// Suggests the nearest of `known`, if it is near, and lists them all.
std::string suggest(std::string_view word, const std::vector<std::string_view>& known) {
  constexpr std::size_t longest_compared = 64;
  const std::string wanted = canonical(word.substr(0, longest_compared));
  // Without the lengths, every short key would be nearer to "stride" than "stride_alignment" is.
  const auto distance = [&](std::string_view other) {
    const auto edits = static_cast<double>(edit_distance(wanted, other));
    const bool within = !wanted.empty() && other.find(wanted) != std::string_view::npos;
    return edits / static_cast<double>(std::max(wanted.size(), other.size()) * (within ? 4 : 1));
  };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  constexpr double too_far = 0.6;
  return concat(distance(nearest) < too_far ? concat("Did you mean ", quote(nearest), "? ") : "",
                "The choices are: ", join({known.begin(), known.end()}));
}

Result<std::uint64_t> percentage_of_ram(std::string_view written) {
  const std::string_view text = without_blanks(written);
  double percent = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), percent, std::chars_format::fixed);
  const std::string_view sign = without_blanks(text.substr(end - text.data()));
  const bool in_range = percent >= 0 && percent <= 100;
  if (error != std::errc() || sign != "%" || !in_range) {
    return bad_setting(quote(written),
                       " is not a percentage of RAM. Write it like 25% or 12.5%, up to 100%");
  }
  const auto pages = static_cast<double>(sysconf(_SC_PHYS_PAGES));
  return static_cast<std::uint64_t>(pages * percent / 100) * getpagesize();
}

}  // namespace

std::string key_as_written(std::string_view key) {
  const bool bare = !key.empty() && std::ranges::all_of(key, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  });
  return bare ? std::string(key) : quote(key);
}

std::optional<bool> truth_in_words(std::string_view word) {
  const std::string lower = to_lower(word);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return std::nullopt;
}

struct Setting::Document {
  FileErrors errors;
  ParsedToml parsed;
  std::set<std::string_view> top_level_keys;
};

std::vector<std::string> Setting::parse(std::string_view text, const std::string& file,
                                        const Reader& read) {
  Document document{FileErrors(file)};
  document.parsed = parse_toml(text, document.errors);
  const Setting top(static_cast<const toml::node*>(&document.parsed.top), document, "", "");
  top.report(read(top));
  return document.errors.messages();
}

void Setting::report(const Result<>& outcome) const {
  if (outcome) return;
  document_->errors.add(as_node(node_).source().begin.line,
                        concat(path_, ": ", outcome.error().message));
}

Failure Setting::expected(std::string_view what) const {
  const auto type = static_cast<std::size_t>(as_node(node_).type());
  constexpr std::array<std::string_view, 8> names = {
      "nothing",        "a table",    "a list",        "text",
      "a whole number", "a fraction", "true or false", "a date or time"};
  return bad_setting("expected ", what, ", but found ", names[std::min(type, names.size() - 1)]);
}

bool Setting::is_text() const { return as_node(node_).is_string(); }

Result<std::string> Setting::text() const {
  if (!is_text()) return expected("text in quotes");
  const std::string& value = as_node(node_).as_string()->get();
  if (value.find('\0') != std::string::npos)
    return bad_setting("text cannot contain a NUL character");
  return value;
}

Result<bool> Setting::boolean() const {
  const auto* value = as_node(node_).as_boolean();
  if (value != nullptr) return value->get();
  const auto meant = truth_in_words(text().value_or(""));
  if (!meant) return expected("true or false, without quotes");
  return bad_setting("expected true or false, but found text. Write `", key_, " = ",
                     *meant ? "true" : "false", '`');
}

Result<std::uint64_t> Setting::number(std::uint64_t most) const {
  const auto* value = as_node(node_).as_integer();
  if (value == nullptr)
    return expected(is_text() ? "a whole number, without quotes" : "a whole number");
  if (value->get() < 0) return bad_setting(value->get(), " is negative");
  const auto result = static_cast<std::uint64_t>(value->get());
  if (result > most) return bad_setting(result, " is too large; the limit is ", most);
  return result;
}

Result<std::uint64_t> Setting::size(std::uint64_t most) const {
  if (as_node(node_).is_integer()) return number(most);
  if (!is_text()) return expected("a size, such as 4096 or \"64 MiB\"");
  TH_ASSIGN(const std::string written, text());
  if (written.find('%') != std::string::npos) {
    return bad_setting(quote(written),
                       " is not a size. Only `limit` and a quota's `bytes` may be a "
                       "percentage of RAM");
  }
  TH_ASSIGN(const std::uint64_t bytes, parse_size(written));
  if (bytes > most) {
    return bad_setting(quote(written), " is too large; the limit is ", human_size(most));
  }
  return bytes;
}

Result<std::uint64_t> Setting::size_or_percentage() const {
  const std::string written = text().value_or("");
  return written.find('%') == std::string::npos ? size(UINT64_MAX) : percentage_of_ram(written);
}

Result<std::size_t> Setting::choice(const std::vector<std::string_view>& choices) const {
  TH_ASSIGN(const std::string written, text());
  const auto found = std::ranges::find(choices, canonical(written));
  if (found != choices.end()) return found - choices.begin();
  return bad_setting("unknown value ", quote(written), ". ", suggest(written, choices));
}

bool Setting::lacks(std::string_view field) const {
  const auto* table = as_node(node_).as_table();
  return table != nullptr && document_->parsed.whole &&
         std::none_of(table->begin(), table->end(),
                      [&](const auto& entry) { return canonical(entry.first.str()) == field; });
}

void Setting::each_element(const Reader& read) const {
  const auto* array = as_node(node_).as_array();
  if (array == nullptr) {
    report(read(*this));
    return;
  }
  for (const toml::node& node : *array) {
    const Setting element(&node, *document_, path_, key_);
    element.report(read(element));
  }
}

Result<> Setting::each_entry(const Reader& read) const {
  const auto* table = as_node(node_).as_table();
  if (table == nullptr) return expected("a table");
  for (const auto& [key, value] : *table) {
    const std::string path = concat(path_, path_.empty() ? "" : ".", key_as_written(key.str()));
    const Setting entry(&value, *document_, path, std::string(key.str()));
    entry.report(read(entry));
  }
  return {};
}

bool Setting::has_top_level_key() const {
  return document_->top_level_keys.contains(canonical(key_));
}

// In TOML a table has no end, so a key that is added at the end of the file lands in the last one.
Failure Setting::misplaced_key() const {
  return bad_setting("unknown key in this table. Move ", key_,
                     " to the top of the file, above the first line in [brackets]");
}

Result<> Setting::each_named_table(const Reader& read) const {
  return each_entry([&](const Setting& entry) -> Result<> {
    if (as_node(entry.node_).is_table()) return read(entry);
    if (entry.has_top_level_key()) return entry.misplaced_key();
    return bad_setting(entry.expected("a table").value().message, ". Settings go under [", path_,
                       ".NAME]");
  });
}

Failure Setting::unknown_key(const std::vector<Field>& fields) const {
  if (has_top_level_key()) return misplaced_key();
  std::vector<std::string_view> known(fields.size());
  std::ranges::transform(fields, known.begin(), &Field::key);
  return bad_setting("unknown key. ", suggest(key_, known));
}

Result<> Setting::read_fields(const std::vector<Field>& fields) const {
  if (path_.empty()) {
    for (const Field& field : fields) document_->top_level_keys.insert(field.key);
  }
  std::set<std::string_view> seen;
  return each_entry([&](const Setting& entry) -> Result<> {
    const auto field = std::ranges::find(fields, canonical(entry.key()), &Field::key);
    if (field == fields.end()) return entry.unknown_key(fields);
    if (!seen.insert(field->key).second) {
      return bad_setting(field->key, " is given twice, in different spellings");
    }
    return field->read(entry);
  });
}

}  // namespace tensorheap::daemon
