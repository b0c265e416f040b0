// The kinds of value that commands take, beyond those that CLI11 reads.
#pragma once

#include <CLI/CLI.hpp>

#include "support/command.hpp"

namespace tensorheap::cli {

/// `set` is given each value in turn, and may refuse it.
CLI::Option* add_parsed(CLI::App& app, const std::string& names, const std::string& type_name,
                        std::function<Result<>(const std::string&)> set, const std::string& help);

/// Decimal digits only. CLI11 would take 010 for 8, and -1 for a huge number.
[[nodiscard]] Result<std::uint64_t> parse_whole_number(const std::string& text);

template <typename Number>
CLI::Option* add_number(CLI::App& app, const std::string& names, Number& number,
                        const std::string& help) {
  const auto set = [&number](const std::string& text) {
    return parse_whole_number(text).map([&](std::uint64_t value) { number = value; });
  };
  return add_parsed(app, names, "N", set, help);
}
/// Reads "2", "0.5s", "250ms", "5m" or "1h".
[[nodiscard]] Result<Timeout> parse_time(const std::string& text);
CLI::Option* add_time(CLI::App& app, const std::string& names, Timeout& time,
                      const std::string& help);
CLI::Option* add_size(CLI::App& app, const std::string& names, std::uint64_t& bytes,
                      const std::string& help);
CLI::Option* add_json(CLI::App& app, bool& flag);

/// For transform(). It takes any letter case, and shows as {a,b} after the type name.
[[nodiscard]] CLI::Validator one_of(const std::vector<std::string>& choices);

}  // namespace tensorheap::cli
