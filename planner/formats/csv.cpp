#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>

#include "error/fail.hpp"
#include "formats/csv_text.hpp"
#include "formats/whole_number.hpp"
#include "layout/checked.hpp"
#include "tensorheap/model.hpp"

namespace tensorheap::planner {
namespace {

using Row = std::vector<std::string>;

enum class Column { id, lower, upper, size, alignment, offset, gaps, hint };
constexpr std::size_t column_count = 8;
constexpr int required_columns = 4;

/// The first name of each column, in order, and then its others.
constexpr std::pair<std::string_view, Column> column_names[] = {
    {"id", Column::id},        {"lower", Column::lower},         {"upper", Column::upper},
    {"size", Column::size},    {"alignment", Column::alignment}, {"offset", Column::offset},
    {"gaps", Column::gaps},    {"hint", Column::hint},           {"buffer", Column::id},
    {"buffer_id", Column::id}, {"begin", Column::lower},         {"start", Column::lower},
    {"end", Column::upper}};

struct Header {
  /// The rest of the file.
  RowReader rows;
  Row cells;
  std::array<std::optional<std::size_t>, column_count> positions;
  /// Under the name `end`, the last time is part of the lifetime.
  bool is_inclusive = false;
  std::vector<std::string> unknown;
  std::string repeated;

  [[nodiscard]] auto required_found() const {
    return std::count_if(positions.begin(), positions.begin() + required_columns,
                         [](const auto& position) { return position.has_value(); });
  }
};

Header as_header(const RowReader& rows, const Row& cells) {
  Header header{rows, cells};
  for (std::size_t position = 0; position < cells.size(); ++position) {
    std::string name = to_lower(cells[position]);
    std::ranges::replace(name, ' ', '_');
    const auto* known =
        std::ranges::find(column_names, name, [](auto entry) { return entry.first; });
    if (known == std::end(column_names)) {
      if (!name.empty()) header.unknown.push_back(quote(cells[position]));
      continue;
    }
    const auto column = static_cast<std::size_t>(known->second);
    if (header.positions[column]) header.repeated = column_names[column].first;
    header.positions[column] = position;
    header.is_inclusive |= name == "end";
  }
  return header;
}

/// The header may have a title above it, and shows which separator the file uses.
Result<Header> find_header(std::string_view text) {
  constexpr int rows_searched = 100;
  Header best{RowReader(text, ',')};
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    RowReader rows(text, separator);
    for (int searched = 0; searched < rows_searched && !rows.at_end();) {
      const auto cells = rows.next();
      if (!cells) break;
      if (cells->empty()) continue;
      ++searched;
      Header header = as_header(rows, *cells);
      if (header.required_found() > best.required_found()) best = std::move(header);
      if (best.required_found() < required_columns) continue;
      if (best.repeated.empty()) return best;
      return fail(Code::bad_file, "line ", rows.line(), ": two columns give ", best.repeated);
    }
  }
  if (best.required_found() < 2) {
    return fail(Code::bad_file,
                "not a CSV file of buffers: no header has the columns id, lower, upper and size");
  }
  const auto missing = std::find(best.positions.begin(), best.positions.end(), std::nullopt) -
                       best.positions.begin();
  return fail(Code::bad_file, "line ", best.rows.line(), ": the header has no column ",
              quote(column_names[missing].first), "; it needs id, lower, upper and size");
}

class RowParser {
 public:
  RowParser(const Header& header, const Row& cells) : header_(header), cells_(cells) {}

  [[nodiscard]] Result<Request> parse() const {
    if (cells_.size() > header_.cells.size()) {
      return fail(Code::bad_file, "the row has ", cells_.size(), " cells, but the header has ",
                  header_.cells.size());
    }
    Request request{.id = std::string(cell(Column::id))};
    if (request.id.empty()) return fail(Code::bad_file, "the id is missing");
    TH_ASSIGN(request.lower, number("lower", cell(Column::lower)));
    TH_ASSIGN(request.upper, end_time("upper", cell(Column::upper)));
    TH_ASSIGN(request.size, bytes("size", cell(Column::size)));
    if (!cell(Column::alignment).empty()) {
      TH_ASSIGN(request.alignment, bytes("alignment", cell(Column::alignment)));
    }
    if (!cell(Column::offset).empty()) {
      TH_ASSIGN(request.offset, bytes("offset", cell(Column::offset)));
    }
    for (std::string_view rest = cell(Column::gaps); !rest.empty();) {
      const std::string_view word = take_until(rest, ' ');
      if (word.empty()) continue;
      TH_ASSIGN(const Gap gap, parse_gap(word));
      request.gaps.push_back(gap);
    }
    std::ranges::sort(request.gaps, {}, &Gap::lower);
    TH_TRY(validate({&request, 1}));
    return request;
  }

  /// Whether this is the row that a spreadsheet adds below sizes that add up to `sum`.
  [[nodiscard]] bool is_total(std::uint64_t sum) const {
    const std::string name = to_lower(cell(Column::id));
    return (name == "total" || name == "totals" || name == "grand total") && sum > 0 &&
           bytes("size", cell(Column::size)).value_or(0) == sum;
  }

 private:
  [[nodiscard]] std::string_view cell(Column column) const {
    const auto position = header_.positions[static_cast<std::size_t>(column)];
    return position && *position < cells_.size() ? cells_[*position] : std::string_view();
  }

  /// Removes and returns what is before `mark`, which is removed too.
  static std::string_view take_until(std::string_view& text, char mark, std::size_t from = 0) {
    const std::string_view taken = text.substr(0, text.find(mark, from));
    text.remove_prefix(std::min(taken.size() + 1, text.size()));
    return taken;
  }

  [[nodiscard]] Result<std::int64_t> number(std::string_view what, std::string_view text) const {
    constexpr std::size_t most_shown = 40;
    if (text.empty()) return fail(Code::bad_file, quote(cell(Column::id)), " has no ", what);
    auto value = parse_whole_number(text);
    if (value) return value;
    return fail(Code::bad_file, "the ", what, " of ", quote(cell(Column::id)), ", ",
                quote(text.substr(0, most_shown)), ", ", value.error().message);
  }

  [[nodiscard]] Result<std::int64_t> end_time(std::string_view what, std::string_view text) const {
    TH_ASSIGN(const std::int64_t time, number(what, text));
    if (!header_.is_inclusive) return time;
    if (time < std::numeric_limits<std::int64_t>::max()) return time + 1;
    return fail(Code::bad_file, "the end of ", quote(cell(Column::id)), " is too large");
  }

  [[nodiscard]] Result<std::uint64_t> bytes(std::string_view what, std::string_view text) const {
    TH_ASSIGN(const std::int64_t value, number(what, text));
    if (value >= 0) return static_cast<std::uint64_t>(value);
    return fail(Code::bad_file, "the ", what, " of ", quote(cell(Column::id)),
                " is negative: ", value);
  }

  /// "lower-upper" or "lower-upper@begin:end".
  [[nodiscard]] Result<Gap> parse_gap(std::string_view text) const {
    const bool has_window = text.find('@') != std::string_view::npos;
    Gap gap;
    TH_ASSIGN(gap.lower, number("gap's start", take_until(text, '-', 1)));
    TH_ASSIGN(gap.upper, end_time("gap's end", take_until(text, '@')));
    if (has_window) {
      TH_ASSIGN(gap.window_begin, bytes("window's start", take_until(text, ':')));
      TH_ASSIGN(gap.window_end, bytes("window's end", text));
    }
    return gap;
  }

  const Header& header_;
  const Row& cells_;
};

/// A comment, or the fence around text that was copied from Markdown.
bool is_comment(const Row& cells) {
  return cells.size() < required_columns &&
         (cells[0].starts_with('#') || cells[0].starts_with("```"));
}

std::string csv_cell(const std::string& text) {
  if (text.find_first_of(",\"\r\n\t #") == std::string::npos) return text;
  std::string cell = "\"";
  for (const char next : text) cell.append(next == '"' ? 2 : 1, next);
  return cell + '"';
}

std::string gaps_cell(const Request& request) {
  std::vector<std::string> words;
  for (const Gap& gap : request.gaps) {
    words.push_back(concat(gap.lower, '-', gap.upper));
    if (gap.window_end > 0) words.back() += concat('@', gap.window_begin, ':', gap.window_end);
  }
  return join(words, " ");
}

}  // namespace

Result<CsvFile> read_csv(std::string_view file) {
  TH_ASSIGN(const std::string text, decode_text(file));
  TH_ASSIGN(Header header, find_header(text));
  CsvFile result;
  if (!header.unknown.empty()) {
    result.warnings.push_back(concat("unknown columns are ignored: ", join(header.unknown)));
  }
  std::unordered_map<std::string, std::size_t> line_of;
  std::uint64_t total = 0;
  while (!header.rows.at_end()) {
    TH_ASSIGN(const Row cells, header.rows.next());
    // Files that were joined end to end repeat their header.
    if (cells.empty() || cells == header.cells) continue;
    const std::size_t line = header.rows.line();
    const RowParser parser(header, cells);
    auto request = parser.parse();
    if (!request && is_comment(cells)) continue;
    if (parser.is_total(total)) {
      result.warnings.push_back(concat("line ", line, " is taken for a total, and is ignored"));
      continue;
    }
    if (!request) return fail(Code::bad_file, "line ", line, ": ", request.error().message);
    if (const auto [earlier, is_new] = line_of.emplace(request->id, line); !is_new) {
      return fail(Code::bad_file, "line ", line, ": the id ", quote(request->id),
                  " was already used on line ", earlier->second);
    }
    if (result.requests.size() == max_requests) {
      return fail(Code::too_large, "the file has more than ", max_requests, " buffers");
    }
    total = saturating_add(total, request->size);
    result.requests.push_back(std::move(*request));
  }
  if (result.requests.empty()) result.warnings.emplace_back("the file has a header but no buffers");
  return result;
}

std::string write_csv(std::span<const Request> requests, const Plan& plan) {
  const bool has_alignment =
      std::ranges::any_of(requests, [](const Request& request) { return request.alignment != 1; });
  const bool has_gaps =
      std::ranges::any_of(requests, [](const Request& request) { return !request.gaps.empty(); });
  std::string text = concat("id,lower,upper,size", has_alignment ? ",alignment" : "",
                            has_gaps ? ",gaps" : "", ",offset\n");
  for (std::size_t index = 0; index < std::min(requests.size(), plan.offsets.size()); ++index) {
    const Request& request = requests[index];
    text += concat(csv_cell(request.id), ',', request.lower, ',', request.upper, ',', request.size);
    if (has_alignment) text += concat(',', request.alignment);
    if (has_gaps) text += concat(',', gaps_cell(request));
    text += concat(',', plan.offsets[index], '\n');
  }
  return text;
}

}  // namespace tensorheap::planner
