#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <string>

namespace tensorheap::cli {

/// A file of "KEY: VALUE" lines, as /proc has many. One that cannot be read has no fields.
class KernelFields {
 public:
  explicit KernelFields(const std::string& path);
  explicit KernelFields(std::istream&& file);

  /// Empty if there is no such key.
  [[nodiscard]] std::string text(const std::string& key) const;
  /// The number that the value starts with, or 0.
  [[nodiscard]] std::uint64_t number(const std::string& key) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace tensorheap::cli
