#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/text.hpp"

namespace tensorheap::daemon {

/// Everything that is wrong with one file.
class FileErrors {
 public:
  explicit FileErrors(std::string_view file) : file_(printable(file)) {}

  /// `problem` is printable.
  void add(std::size_t line, std::string problem) { found_.emplace(line, std::move(problem)); }

  /// Each as "<file>:<line>: <problem>", from the top of the file.
  [[nodiscard]] std::vector<std::string> messages() const {
    std::vector<std::string> all;
    all.reserve(found_.size());
    for (const auto& [line, problem] : found_)
      all.push_back(concat(file_, ':', line, ": ", problem));
    return all;
  }

 private:
  std::string file_;
  std::multimap<std::size_t, std::string> found_;
};

}  // namespace tensorheap::daemon
