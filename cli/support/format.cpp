#include "support/format.hpp"

#include <pwd.h>

#include <cmath>
#include <map>

#include "text/text.hpp"

namespace tensorheap::cli {

std::string human_age(std::uint64_t nanoseconds) {
  const std::uint64_t seconds = nanoseconds / 1'000'000'000;
  const auto pair = [](std::uint64_t large, char large_unit, std::uint64_t small, char small_unit) {
    return concat(large, large_unit, small < 10 ? "0" : "", small, small_unit);
  };
  if (seconds == 0) return concat(nanoseconds / 1'000'000, "ms");
  if (seconds < 60) return concat(seconds, 's');
  if (seconds < 3600) return pair(seconds / 60, 'm', seconds % 60, 's');
  if (seconds < 86400) return pair(seconds / 3600, 'h', seconds / 60 % 60, 'm');
  return pair(seconds / 86400, 'd', seconds / 3600 % 24, 'h');
}

std::string human_delay(std::uint64_t nanoseconds) {
  const double milliseconds = static_cast<double>(nanoseconds) / 1e6;
  if (milliseconds < 1) return concat(nanoseconds / 1000, "us");
  if (milliseconds < 100) return decimal(milliseconds) + "ms";
  if (milliseconds >= 1000 && milliseconds < 60'000) return decimal(milliseconds / 1000) + 's';
  return human_age(nanoseconds);
}

std::string percent(double share) { return concat(std::llround(100 * share), '%'); }

std::string decimal(double value) {
  const auto tenths = std::llround(value * 10);
  return concat(tenths / 10, '.', tenths % 10);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

const std::string& user_name(std::uint32_t uid) {
  static std::map<std::uint32_t, std::string> names;
  const auto [place, fresh] = names.try_emplace(uid);
  if (fresh) {
    const passwd* entry = getpwuid(uid);
    place->second = entry == nullptr ? std::to_string(uid) : entry->pw_name;
  }
  return place->second;
}

std::string or_dash(std::string_view text) { return std::string(text.empty() ? "-" : text); }

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(separator));
    if (!part.empty()) parts.emplace_back(part);
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  return parts;
}

std::string wrap(std::string_view text, std::size_t width, std::size_t indent) {
  const std::string margin(indent, ' ');
  std::vector<std::string> paragraphs;
  for (const std::string& paragraph : split(text, '\n')) {
    std::string& lines = paragraphs.emplace_back();
    std::string line;
    for (const std::string& word : split(paragraph, ' ')) {
      if (!line.empty() && indent + line.size() + 1 + word.size() > width) {
        lines += concat(margin, line, '\n');
        line.clear();
      }
      line += line.empty() ? word : ' ' + word;
    }
    lines += concat(margin, line, '\n');
  }
  return paragraphs.empty() ? margin + '\n' : join(paragraphs, "\n");
}

}  // namespace tensorheap::cli
