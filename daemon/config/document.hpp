// A TOML document whose values know where they stand, so that every error can say so.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "error/fail.hpp"

namespace tensorheap::daemon {

class Setting {
 public:
  using Reader = std::function<Result<>(const Setting&)>;
  struct Field {
    std::string_view key;
    Reader read;
  };

  /// Parses `text` and gives its top table to `read`. Settings last only as long as that call.
  static Result<> parse(std::string_view text, const std::string& file, const Reader& read);

  /// The last part of its key.
  [[nodiscard]] const std::string& key() const { return key_; }
  /// "<file>:<line>: <key>: <problem>".
  [[nodiscard]] Failure error(const std::string& problem) const;
  /// Passes a value on, and gives an error this setting's place.
  template <typename T>
  [[nodiscard]] Result<T> locate(Result<T> result) const {
    return result ? std::move(result) : error(result.error().message);
  }

  [[nodiscard]] bool is_text() const;
  [[nodiscard]] Result<std::string> text() const;
  [[nodiscard]] Result<bool> boolean() const;
  [[nodiscard]] Result<std::uint64_t> number(std::uint64_t most) const;
  /// A number of bytes, or text such as "64 MiB".
  [[nodiscard]] Result<std::uint64_t> size(std::uint64_t most) const;
  /// The index of its text among `choices`.
  [[nodiscard]] Result<std::size_t> choice(const std::vector<std::string_view>& choices) const;

  /// Reads each element of an array. A lone value counts as an array of one.
  Result<> each_element(const Reader& read) const;
  /// Reads each entry of a table whose keys are names that the user chose.
  Result<> each_entry(const Reader& read) const;
  /// Reads a table of known keys, which may be in any letter case and have - for _.
  Result<> read_fields(const std::vector<Field>& fields) const;

 private:
  Setting(const void* node, const std::string& file, std::string path, std::string key)
      : node_(node), file_(&file), path_(std::move(path)), key_(std::move(key)) {}
  [[nodiscard]] Failure expected(std::string_view what) const;

  /// A toml::node, whose header is slow to compile.
  const void* node_;
  const std::string* file_;
  std::string path_;
  std::string key_;
};

}  // namespace tensorheap::daemon
