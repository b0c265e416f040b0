// A TOML document whose values know where they stand, so that every error can say so.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "error/fail.hpp"

namespace tensorheap::daemon {

/// In quotes, if TOML wants them.
[[nodiscard]] std::string key_as_written(std::string_view key);
/// What "True", "yes", "off" and the like mean.
[[nodiscard]] std::optional<bool> truth_in_words(std::string_view word);

/// For a reader to return. Its place in the file is added later.
[[nodiscard]] Failure bad_setting(const auto&... parts) { return fail(Code::bad_file, parts...); }

/// An error does not stop the reading: whatever reads several settings notes the error of one, and
/// goes on to the next. So a reader leaves what it cannot read as it was.
class Setting {
 public:
  using Reader = std::function<Result<>(const Setting&)>;
  struct Field {
    std::string_view key;
    Reader read;
  };

  /// Parses `text` and gives its top table to `read`. Settings last only as long as that call.
  /// Returns every error, from the top of the file, as "<file>:<line>: <key>: <problem>".
  [[nodiscard]] static std::vector<std::string> parse(std::string_view text,
                                                      const std::string& file, const Reader& read);

  /// The last part of its key.
  [[nodiscard]] const std::string& key() const { return key_; }
  /// Notes the error of `outcome`, if it has one, as this setting's.
  void report(const Result<>& outcome) const;

  [[nodiscard]] bool is_text() const;
  [[nodiscard]] Result<std::string> text() const;
  [[nodiscard]] Result<bool> boolean() const;
  [[nodiscard]] Result<std::uint64_t> number(std::uint64_t most) const;
  /// A number of bytes, or text such as "64 MiB".
  [[nodiscard]] Result<std::uint64_t> size(std::uint64_t most) const;
  /// As size(), or text such as "25%", which is of the machine's RAM.
  [[nodiscard]] Result<std::uint64_t> size_or_percentage() const;
  /// The index of its text among `choices`.
  [[nodiscard]] Result<std::size_t> choice(const std::vector<std::string_view>& choices) const;

  /// Whether it is a table that is known not to have this field.
  [[nodiscard]] bool lacks(std::string_view field) const;

  /// Reads each element of an array. A lone value counts as an array of one.
  void each_element(const Reader& read) const;
  /// Reads each entry of a table whose keys are names that the user chose.
  Result<> each_entry(const Reader& read) const;
  /// As each_entry(), where each is a table.
  Result<> each_named_table(const Reader& read) const;
  /// Reads a table of known keys, which may be in any letter case and have - for _.
  Result<> read_fields(const std::vector<Field>& fields) const;

 private:
  struct Document;

  Setting(const void* node, Document& document, std::string path, std::string key)
      : node_(node), document_(&document), path_(std::move(path)), key_(std::move(key)) {}
  [[nodiscard]] bool has_top_level_key() const;
  [[nodiscard]] Failure misplaced_key() const;
  [[nodiscard]] Failure unknown_key(const std::vector<Field>& fields) const;
  [[nodiscard]] Failure expected(std::string_view what) const;

  /// A toml::node, whose header is slow to compile.
  const void* node_;
  Document* document_;
  std::string path_;
  std::string key_;
};

}  // namespace tensorheap::daemon
