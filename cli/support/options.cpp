#include "support/options.hpp"

#include <charconv>

#include "error/fail.hpp"

namespace tensorheap::cli {

Result<Timeout> parse_time(const std::string& text) {
  constexpr std::array<std::pair<std::string_view, double>, 7> seconds_per_unit = {
      {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}}};
  constexpr double most_seconds = 365 * 86400;
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  std::string unit = to_lower(end);
  std::erase(unit, ' ');
  for (const auto& [name, factor] : seconds_per_unit) {
    const double seconds = count * factor;
    if (error == std::errc() && name == unit && seconds >= 0 && seconds <= most_seconds) {
      return std::chrono::round<Timeout>(std::chrono::duration<double>(seconds));
    }
  }
  return fail(Code::invalid_argument, quote(text),
              " is not a time of up to a year. Write it like 2, 0.5s, 250ms, 5m or 1h");
}

Result<std::uint64_t> parse_whole_number(const std::string& text) {
  std::uint64_t number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number);
  if (error != std::errc() || end != last) {
    return fail(Code::invalid_argument, quote(text), " is not a whole number below 2^64");
  }
  return number;
}

CLI::Option* add_parsed(CLI::App& app, const std::string& names, const std::string& type_name,
                        std::function<Result<>(const std::string&)> set, const std::string& help) {
  const auto check = [set = std::move(set)](const std::string& text) {
    const Result<> taken = set(text);
    return taken ? "" : taken.error().message;
  };
  return app.add_option(names)->description(help)->type_name(type_name)->check(
      CLI::Validator(check, ""));
}

CLI::Option* add_time(CLI::App& app, const std::string& names, Timeout& time,
                      const std::string& help) {
  const auto set = [&time](const std::string& text) {
    return parse_time(text).map([&](Timeout value) { time = value; });
  };
  return add_parsed(app, names, "TIME", set, help);
}

CLI::Option* add_size(CLI::App& app, const std::string& names, std::uint64_t& bytes,
                      const std::string& help) {
  const auto set = [&bytes](const std::string& text) {
    return parse_size(text).map([&](std::uint64_t value) { bytes = value; });
  };
  return add_parsed(app, names, "SIZE", set, help);
}

CLI::Option* add_json(CLI::App& app, bool& flag) {
  return app.add_flag("--json", flag, "Print JSON");
}

CLI::Validator one_of(const std::vector<std::string>& choices) {
  const auto choose = [choices](std::string& text) -> std::string {
    const auto found = std::ranges::find(choices, to_lower(text));
    if (found == choices.end()) return concat(quote(text), " is not one of ", join(choices));
    text = *found;
    return "";
  };
  return {choose, concat('{', join(choices, ","), '}')};
}

}  // namespace tensorheap::cli
