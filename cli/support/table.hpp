#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "support/terminal.hpp"

namespace tensorheap::cli {

/// Aligned columns. Cells are made printable, so pass names as they are.
class Table {
 public:
  static constexpr std::size_t any_width = std::numeric_limits<std::size_t>::max();

  /// A heading that starts with '>' makes its column right-aligned.
  explicit Table(const std::vector<std::string>& headings);

  void add(const std::vector<std::string>& cells, Style style = Style::plain);
  [[nodiscard]] std::size_t size() const { return rows_.size() - 1; }

  /// The heading, then the rows. To fit `width`, wide text columns are cut, and then the last
  /// columns are left out.
  [[nodiscard]] std::vector<std::string> lines(std::size_t width = any_width) const;
  /// How wide the table is once it has been fitted to `most`.
  [[nodiscard]] std::size_t width(std::size_t most) const;
  [[nodiscard]] std::string text() const;

 private:
  struct Row {
    std::vector<std::string> cells;
    Style style;
  };

  [[nodiscard]] std::vector<std::size_t> fitted_widths(std::size_t width) const;

  std::vector<bool> right_aligned_;
  std::vector<std::size_t> widths_;
  std::vector<Row> rows_;
};

}  // namespace tensorheap::cli
