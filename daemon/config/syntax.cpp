#include "config/syntax.hpp"

#include <optional>

#include "config/mend.hpp"

namespace tensorheap::daemon {
namespace {

// Each costs several passes over the file.
constexpr std::size_t most_syntax_errors = 50;
constexpr std::size_t longest_shown = 120;
/// A key that no file has, and that takes the place of a table's broken header.
constexpr std::string_view unnamed_table = "tensorheap: unnamed";

struct SyntaxError {
  /// Counted from 0.
  std::size_t line = 0;
  std::string description;
};

using Lines = std::vector<std::string>;

Lines lines_of(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Lines lines;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    std::string& line = lines.emplace_back(text.substr(start, end - start));
    if (line.ends_with('\r') && end != text.size()) line.pop_back();
    start = end + 1;
  }
  return lines;
}

std::optional<SyntaxError> first_error(const Lines& lines) {
  try {
    std::ignore = toml::parse(join(lines, "\n"));
    return std::nullopt;
  } catch (const toml::parse_error& error) {
    const std::size_t line = std::clamp<std::size_t>(error.source().begin.line, 1, lines.size());
    return SyntaxError{line - 1, std::string(error.description())};
  }
}

bool is_value(std::string_view word) { return !first_error({concat("a = ", word)}); }

// toml++ bounds the nesting of values, but recurses without bound over the parts of dotted keys.
bool is_too_dotted(std::string_view line, std::size_t most_dots) {
  std::size_t dots = 0;
  char previous = 0;
  for (const char letter : line) {
    if (letter == '.' && previous != '.') ++dots;
    previous = letter;
  }
  return dots > most_dots;
}

class Recovery {
 public:
  Recovery(std::string_view text, FileErrors& errors) : lines_(lines_of(text)), errors_(errors) {}

  ParsedToml run() {
    constexpr std::size_t most_dots = 64;
    for (std::size_t line = 0; line < lines_.size(); ++line) {
      if (!is_too_dotted(lines_[line], most_dots)) continue;
      errors_.add(line + 1, concat("a line has at most ", most_dots, " dotted parts"));
      leave_out(line);
    }
    for (std::size_t count = 1; const auto error = first_error(lines_); ++count) {
      if (!recover(*error, count == most_syntax_errors)) break;
    }
    // A value that spans lines may have begun before the cut.
    constexpr int most_lines_back = 100;
    for (int back = 0; !whole_ && first_error(lines_); ++back) {
      lines_.resize(back < most_lines_back ? lines_.size() - 1 : 0);
    }
    ParsedToml parsed{toml::parse(join(lines_, "\n")), whole_};
    if (!whole_) parsed.top.erase(unnamed_table);
    return parsed;
  }

 private:
  /// Reports the error, and takes it out. False if all that follows had to go too.
  bool recover(const SyntaxError& error, bool last) {
    const std::string written = lines_[error.line];
    std::string problem = concat('`', printable(written.substr(0, longest_shown)), "` is not TOML");
    if (!last && mend(error.line)) {
      const std::string& mended = lines_[error.line];
      if (has_typographic_marks(written)) problem += ", whose spaces and quotes are plain ASCII";
      const std::size_t indent = std::min(mended.find_first_not_of(" \t"), mended.size());
      errors_.add(error.line + 1, concat(problem, ". Write `", shown(mended.substr(indent)), '`'));
      return true;
    }
    problem += concat(": ", printable(error.description));
    const bool goes_on = !last && stands_alone(error.line);
    if (goes_on) {
      leave_out(error.line);
    } else {
      if (error.line + 2 < lines_.size()) problem += ". The lines after it were not checked";
      lines_.resize(error.line);
      whole_ = false;
    }
    errors_.add(error.line + 1, std::move(problem));
    return goes_on;
  }

  /// A tab would be shown as an escape, which is no use to copy.
  static std::string shown(std::string line) {
    std::ranges::replace(line, '\t', ' ');
    return printable(line);
  }

  /// Replaces the line with what was probably meant, if the parser then gets past it.
  bool mend(std::size_t line) {
    if (lines_[line].size() > 2 * longest_shown) return false;
    std::string other = mend_line(lines_[line], is_value);
    if (other == lines_[line]) return false;
    std::swap(lines_[line], other);
    const auto next = first_error(lines_);
    if (!next || next->line > line) return true;
    std::swap(lines_[line], other);
    return false;
  }

  /// Whether the lines around it make sense without it: it is no part of a value that spans lines.
  [[nodiscard]] bool stands_alone(std::size_t line) const {
    const std::string& text = lines_[line];
    const auto count = [&](char letter) { return std::ranges::count(text, letter); };
    const bool opens = count('[') + count('{') > count(']') + count('}') ||
                       text.find("\"\"\"") != std::string::npos ||
                       text.find("'''") != std::string::npos;
    return (is_header(text) || !opens) &&
           !first_error({lines_.begin(), lines_.begin() + static_cast<std::ptrdiff_t>(line)});
  }

  static bool is_header(std::string_view line) {
    return line.substr(std::min(line.find_first_not_of(" \t"), line.size())).starts_with('[');
  }

  void leave_out(std::size_t line) {
    // The keys below a broken header must not be taken for those of the table above it.
    lines_[line] = is_header(lines_[line]) ? concat('[', quote(unnamed_table), '.', line, ']') : "";
    whole_ = false;
  }

  Lines lines_;
  FileErrors& errors_;
  bool whole_ = true;
};

}  // namespace

ParsedToml parse_toml(std::string_view text, FileErrors& errors) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    errors.add(1, "the file is UTF-16. Save it as UTF-8");
    return {.whole = false};
  }
  if (text.find('\r') != std::string_view::npos && text.find('\n') == std::string_view::npos) {
    errors.add(1, "its lines end in CR alone. Save it with LF or CRLF");
    return {.whole = false};
  }
  // toml++ decodes ahead of its parser, and so would blame an earlier line.
  if (!is_utf8(text)) {
    const Lines lines = lines_of(text);
    errors.add(std::ranges::find_if_not(lines, is_utf8) - lines.begin() + 1,
               "this line is not UTF-8. Save the file as UTF-8");
    return {.whole = false};
  }
  return Recovery(text, errors).run();
}

}  // namespace tensorheap::daemon
