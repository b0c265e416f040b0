#include "formats/csv_text.hpp"

#include <csv.h>
#include <iconv.h>

#include <algorithm>

#include "error/fail.hpp"
#include "text/blanks.hpp"

namespace tensorheap::planner {
namespace {

/// What libcsv's callbacks gather.
struct ParsedRow {
  /// Blanks separate, so several in a row make no empty cells.
  bool skips_empty = false;
  std::vector<std::string> cells;
  bool ended = false;
};

void add_cell(void* text, std::size_t size, void* parsed) {
  auto& row = *static_cast<ParsedRow*>(parsed);
  if ((text == nullptr && row.skips_empty) || row.cells.size() > RowReader::max_columns) return;
  const std::string_view cell(text != nullptr ? static_cast<const char*>(text) : "", size);
  // libcsv has trimmed plain blanks, unless they are in quotes.
  const bool padded = cell.starts_with("\xC2\xA0") || cell.ends_with("\xC2\xA0");
  row.cells.emplace_back(padded ? without_blanks(cell) : cell);
}

void end_row(int /*terminator*/, void* parsed) { static_cast<ParsedRow*>(parsed)->ended = true; }

Result<std::string> from_utf16(std::string_view file) {
  std::string text(file.size() * 3 / 2, '\0');
  char* in = const_cast<char*>(file.data());
  char* out = text.data();
  std::size_t in_left = file.size();
  std::size_t out_left = text.size();
  iconv_t decoder = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(decoder) == -1) return fail_errno("cannot decode UTF-16");
  iconv(decoder, &in, &in_left, &out, &out_left);
  iconv_close(decoder);
  // Half a character is what `echo >>` leaves at the end.
  if (in_left > 1) return fail(Code::bad_file, "byte ", file.size() - in_left, " is not UTF-16");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

Result<std::string> decode_text(std::string_view file) {
  const bool is_utf16 = file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF");
  if (file.starts_with("\xEF\xBB\xBF")) file.remove_prefix(3);
  TH_ASSIGN(std::string text, is_utf16 ? from_utf16(file) : std::string(file));
  // DOS's end-of-file mark.
  if (text.ends_with('\x1A')) text.pop_back();
  if (text.find('\0') != std::string::npos) {
    return fail(Code::bad_file, "not a CSV file: it holds binary data");
  }
  return text;
}

Result<std::vector<std::string>> RowReader::next() {
  row_line_ = line_;
  ParsedRow row{.skips_empty = separator_ == ' '};
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
  csv_set_delim(&parser, separator_);
  // A line at a time, since libcsv counts none.
  for (; !row.ended && !rest_.empty(); ++line_) {
    std::size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
    if (rest_.substr(end).starts_with("\r\n")) ++end;
    std::string line =
        end < rest_.size() ? std::string(rest_.substr(0, end + 1)) : concat(rest_, '\n');
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    if (row.skips_empty) std::ranges::replace(line, '\t', ' ');
    csv_parse(&parser, line.data(), line.size(), add_cell, end_row, &row);
  }
  csv_free(&parser);
  if (!row.ended) {
    return fail(Code::bad_file, "line ", row_line_, ": a quote is opened and never closed");
  }
  if (row.cells.size() > max_columns) {
    return fail(Code::too_large, "line ", row_line_, " has more than ", max_columns, " columns");
  }
  while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
  return std::move(row.cells);
}

}  // namespace tensorheap::planner
