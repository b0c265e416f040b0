#include <algorithm>
#include <array>

#include "plan/planned.hpp"
#include "support/format.hpp"
#include "text/text.hpp"

namespace tensorheap::cli {
namespace {

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char next : printable(text)) {
    switch (next) {
      case '&':
        escaped += "&amp;";
        break;
      case '<':
        escaped += "&lt;";
        break;
      case '>':
        escaped += "&gt;";
        break;
      default:
        escaped += next;
    }
  }
  // XML has no way to write U+FFFE and U+FFFF, so they become the replacement character.
  for (const char* forbidden : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}) {
    for (std::size_t at = 0; (at = escaped.find(forbidden, at)) != std::string::npos;) {
      escaped[at + 2] = '\xBD';
    }
  }
  return escaped;
}

/// Time runs to the right, and offsets upward.
class PlanChart {
 public:
  explicit PlanChart(const Planned& planned) : planned_(planned) {
    const auto& requests = planned.buffers.requests;
    if (requests.empty()) return;
    start_ = std::ranges::min_element(requests, {}, &planner::Request::lower)->lower;
    end_ = std::ranges::max_element(requests, {}, &planner::Request::upper)->upper;
  }

  std::string draw() {
    const planner::Plan& plan = planned_.plan;
    svg_ = concat(R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 )", right + 40, ' ',
                  bottom + 50, R"(" font-family="sans-serif" font-size="12">)", '\n',
                  R"(<rect width="100%" height="100%" fill="white"/>)", '\n');
    label(left, top - 30, "start",
          concat(planned_.path, ": ", plan.arena_bytes, " bytes", plan.optimal ? ", optimal" : ""));
    label(
        left, top - 12, "start",
        concat("Dashed: the lower bound, ", plan.lower_bound, " bytes. Orange: live at the peak."));
    draw_axes();
    std::vector<bool> at_peak(plan.offsets.size());
    for (const std::size_t index : planned_.peak_buffers()) at_peak[index] = true;
    for (std::size_t index = 0; index < at_peak.size(); ++index) draw_buffer(index, at_peak[index]);
    line(left, y(plan.lower_bound), right, y(plan.lower_bound),
         R"("#b00020" stroke-dasharray="6 4")");
    return svg_ + "</svg>\n";
  }

 private:
  static constexpr int left = 100;
  static constexpr int right = 1160;
  static constexpr int top = 50;
  static constexpr int bottom = 650;

  /// Unsigned, since times may be a full 64 bits apart.
  [[nodiscard]] std::uint64_t since_start(std::int64_t time) const {
    return static_cast<std::uint64_t>(time) - static_cast<std::uint64_t>(start_);
  }
  [[nodiscard]] double x(std::int64_t time) const {
    return left + (right - left) * static_cast<double>(since_start(time)) /
                      static_cast<double>(since_start(end_));
  }
  [[nodiscard]] double y(std::uint64_t offset) const {
    const auto height = std::max<std::uint64_t>(planned_.plan.arena_bytes, 1);
    return bottom - (bottom - top) * static_cast<double>(offset) / static_cast<double>(height);
  }

  void label(double at_x, double at_y, std::string_view anchor, std::string_view text) {
    svg_ += concat("<text x=\"", decimal(at_x), "\" y=\"", decimal(at_y), "\" text-anchor=\"",
                   anchor, "\">", xml_text(text), "</text>\n");
  }

  void line(double x1, double y1, double x2, double y2, std::string_view stroke) {
    svg_ += concat("<path d=\"M", decimal(x1), ' ', decimal(y1), 'L', decimal(x2), ' ', decimal(y2),
                   "\" stroke=", stroke, "/>\n");
  }

  void draw_axes() {
    constexpr std::uint64_t ticks = 8;
    for (std::uint64_t tick = 0; tick <= ticks; ++tick) {
      const auto part_of = [&](std::uint64_t whole) {
        return whole / ticks * tick + whole % ticks * tick / ticks;
      };
      const std::uint64_t offset = part_of(planned_.plan.arena_bytes);
      line(left - 4, y(offset), right, y(offset), "\"#ddd\"");
      label(left - 8, y(offset) + 4, "end", human_size(offset));
      const auto time = static_cast<std::int64_t>(start_ + part_of(since_start(end_)));
      line(x(time), bottom, x(time), bottom + 4, "\"#555\"");
      label(x(time), bottom + 18, "middle", concat(time));
    }
    label((left + right) / 2.0, bottom + 38, "middle",
          planned_.format == PlanFormat::csv ? "time" : "operator");
  }

  void box(std::int64_t lower, std::int64_t upper, std::uint64_t begin, std::uint64_t end) {
    if (lower == upper || begin == end) return;
    svg_ += concat("<rect x=\"", decimal(x(lower)), "\" y=\"", decimal(y(end)), "\" width=\"",
                   decimal(std::max(x(upper) - x(lower), 0.1)), "\" height=\"",
                   decimal(std::max(y(begin) - y(end), 0.1)), "\"/>");
  }

  void draw_buffer(std::size_t index, bool at_peak) {
    constexpr std::array blues{"#9ecae1", "#6baed6", "#c6dbef", "#86b7d9"};
    constexpr double letter_width = 7.5;
    constexpr double letter_height = 14;
    const planner::Request& request = planned_.buffers.requests[index];
    const std::uint64_t offset = planned_.plan.offsets[index];
    svg_ +=
        concat("<g fill=\"", at_peak ? "#fdae6b" : blues[index % blues.size()],
               R"(" stroke="#345" stroke-width="0.4"><title>)",
               xml_text(concat(request.id, ": ", request.size, " bytes at ", offset, ", live [",
                               request.lower, ',', request.upper, ") ", planned_.contents(index))),
               "</title>");
    std::int64_t time = request.lower;
    for (const planner::Gap& gap : request.gaps) {
      box(time, gap.lower, offset, offset + request.size);
      box(gap.lower, gap.upper, offset + gap.window_begin, offset + gap.window_end);
      time = gap.upper;
    }
    box(time, request.upper, offset, offset + request.size);
    svg_ += "</g>\n";

    const double width = x(request.upper) - x(request.lower);
    const double height = y(offset) - y(offset + request.size);
    if (request.gaps.empty() && height > letter_height &&
        width > letter_width * static_cast<double>(request.id.size())) {
      label(x(request.lower) + width / 2, y(offset) - height / 2 + 4, "middle", request.id);
    }
  }

  const Planned& planned_;
  std::int64_t start_ = 0;
  std::int64_t end_ = 1;
  std::string svg_;
};

}  // namespace

std::string plan_svg(const Planned& planned) { return PlanChart(planned).draw(); }

}  // namespace tensorheap::cli
