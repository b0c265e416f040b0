// Delimited text as people and spreadsheets save it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/result.hpp"

namespace tensorheap::planner {

/// Without a byte order mark, and as UTF-8 if it was UTF-16.
[[nodiscard]] Result<std::string> decode_text(std::string_view file);

/// Splits text into rows of trimmed cells. Quotes work as in RFC 4180. A separator of ' ' stands
/// for any run of blanks.
class RowReader {
 public:
  static constexpr std::size_t max_columns = 1024;

  RowReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  /// Empty cells at the end of the row are dropped, so a blank row has none.
  [[nodiscard]] Result<std::vector<std::string>> next();
  /// Where the last row began, counted from 1.
  [[nodiscard]] std::size_t line() const { return row_line_; }

 private:
  std::string_view rest_;
  char separator_;
  std::size_t row_line_ = 0;
  std::size_t line_ = 1;
};

}  // namespace tensorheap::planner
