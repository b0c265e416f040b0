#include "support/command.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "error/fail.hpp"

namespace tensorheap::cli {
namespace {

std::vector<CommandInfo>& registered_commands() {
  static std::vector<CommandInfo> all;
  return all;
}

std::map<std::string, std::string, std::less<>>& left_out_commands() {
  static std::map<std::string, std::string, std::less<>> all;
  return all;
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

template <typename Target, typename Parse>
Option parsed_option(std::string&& names, std::string&& help, const char* value_name,
                     Target& target, Parse parse) {
  return {.names = std::move(names),
          .help = std::move(help),
          .value_name = value_name,
          .set = [&target, parse](const std::string& text) -> Result<> {
            TH_ASSIGN(target, parse(text));
            return {};
          }};
}

}  // namespace

int exit_status(Code code) {
  switch (code) {
    case Code::invalid_argument:
      return exit_usage;
    case Code::no_daemon:
      return exit_no_daemon;
    case Code::not_found:
      return exit_not_found;
    case Code::permission_denied:
      return exit_denied;
    default:
      return exit_failed;
  }
}

Option& Option::value(std::string name) {
  value_name = std::move(name);
  return *this;
}

Option& Option::one_of(std::vector<std::string> values) {
  choices = values;
  set = [allowed = std::move(values), store = std::move(set)](const std::string& text) -> Result<> {
    for (const auto& choice : allowed) {
      if (to_lower(choice) == to_lower(text)) return store(choice);
    }
    return fail(Code::invalid_argument, quote(text), " is not one of ", join(allowed));
  };
  return *this;
}

Option& Option::required() {
  is_required = true;
  return *this;
}

Option& Option::rest() {
  takes_rest = true;
  return *this;
}

Option& Options::add(Option option) { return options_.emplace_back(std::move(option)); }

Option& Options::add(std::string names, bool& flag, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "", flag,
                           [](const std::string&) { return Result<bool>(true); }));
}

Option& Options::add(std::string names, std::string& text, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "TEXT", text,
                           [](const std::string& given) { return Result<std::string>(given); }));
}

Option& Options::add(std::string names, std::vector<std::string>& texts, std::string help) {
  return add({.names = std::move(names),
              .help = std::move(help),
              .value_name = "TEXT",
              .repeats = true,
              .set = [&texts](const std::string& given) -> Result<> {
                texts.push_back(given);
                return {};
              }});
}

Option& Options::add(std::string names, std::uint64_t& number, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "N", number, parse_whole_number));
}

Option& Options::add(std::string names, std::optional<std::uint64_t>& number, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "N", number, parse_whole_number));
}

Option& Options::add(std::string names, Timeout& time, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "TIME", time, parse_time));
}

Option& Options::add_size(std::string names, std::uint64_t& bytes, std::string help) {
  return add(parsed_option(std::move(names), std::move(help), "SIZE", bytes, parse_size));
}

Option& Options::add_json(bool& flag) { return add("--json", flag, "Print JSON"); }

void Context::declare(Options& options) {
  options.add("--dir", dir, "The daemon's runtime directory").value("DIR");
}

const std::vector<CommandInfo>& commands() { return registered_commands(); }

void add_command(CommandInfo info) {
  auto& all = registered_commands();
  const auto place = std::ranges::lower_bound(all, info.name, {}, &CommandInfo::name);
  all.insert(place, std::move(info));
}

LeftOut::LeftOut(std::string name, std::string cmake_setting) {
  left_out_commands().emplace(std::move(name), std::move(cmake_setting));
}

const std::string* left_out_by(std::string_view name) {
  const auto found = left_out_commands().find(name);
  return found == left_out_commands().end() ? nullptr : &found->second;
}

}  // namespace tensorheap::cli
