#pragma once

#include <string>

#include "support/command.hpp"

namespace tensorheap::cli {

/// A command, and its options together with those that every command has.
struct Invocation {
  explicit Invocation(const CommandInfo& info);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;

  std::unique_ptr<Command> command;
  Context context;
  Options options;
};

inline constexpr const char* program_synopsis = "[--dir DIR] [--version] COMMAND [OPTIONS]";

/// The program itself, described as a command.
[[nodiscard]] CommandInfo program_info();
[[nodiscard]] Result<const CommandInfo*> find_command(std::string_view name);

/// "[OPTIONS] ID".
[[nodiscard]] std::string synopsis(const Options& options);
/// "-o, --output FILE".
[[nodiscard]] std::string signature(const Option& option);
/// Its help, with its choices.
[[nodiscard]] std::string explanation(const Option& option);

[[nodiscard]] std::string program_help();
[[nodiscard]] std::string command_help(const CommandInfo& info);

}  // namespace tensorheap::cli
