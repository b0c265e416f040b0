#include "support/table.hpp"

#include <algorithm>
#include <numeric>

#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::size_t column_gap = 2;
constexpr std::size_t narrowest_text_column = 14;

std::size_t total_width(const std::vector<std::size_t>& widths) {
  return std::accumulate(widths.begin(), widths.end(), column_gap * (widths.size() - 1));
}

}  // namespace

Table::Table(const std::vector<std::string>& headings) : widths_(headings.size()) {
  std::vector<std::string> cells;
  for (const std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    cells.push_back(heading.substr(right_aligned_.back() ? 1 : 0));
  }
  add(cells, Style::bold);
}

void Table::add(const std::vector<std::string>& cells, Style style) {
  Row& row = rows_.emplace_back(Row{std::vector<std::string>(widths_.size()), style});
  for (std::size_t i = 0; i < std::min(cells.size(), widths_.size()); ++i) {
    row.cells[i] = printable(cells[i]);
    widths_[i] = std::max(widths_[i], display_width(row.cells[i]));
  }
}

std::vector<std::size_t> Table::fitted_widths(std::size_t width) const {
  std::vector<std::size_t> widths = widths_;
  while (total_width(widths) > width) {
    const auto widest = std::ranges::max_element(widths);
    if (*widest > narrowest_text_column || widths.size() == 1) {
      --*widest;
    } else {
      widths.pop_back();
    }
  }
  return widths;
}

std::vector<std::string> Table::lines(std::size_t width) const {
  const std::vector<std::size_t> widths = fitted_widths(width);
  std::vector<std::string> result;
  for (const Row& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string cell = clipped(row.cells[i], widths[i]);
      const std::size_t padding = widths[i] - display_width(cell);
      line.append(right_aligned_[i] ? padding : 0, ' ').append(cell);
      line.append(column_gap + (right_aligned_[i] ? 0 : padding), ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    result.push_back(styled(line, row.style));
  }
  return result;
}

std::size_t Table::width(std::size_t most) const { return total_width(fitted_widths(most)); }

std::string Table::text() const { return join(lines(), "\n") + '\n'; }

}  // namespace tensorheap::cli
