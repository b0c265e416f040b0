#pragma once

#include "support/options.hpp"

namespace tensorheap::cli {

/// A command with its parser, which also has the options that every command takes.
struct Invocation {
  /// For the program itself, `info` makes no command.
  explicit Invocation(const CommandInfo& info);

  /// Returns false if the arguments ask for help.
  [[nodiscard]] Result<bool> parse(std::vector<std::string> arguments);

  std::unique_ptr<Command> command;
  Context context;
  CLI::App app;
};

[[nodiscard]] std::string program_help();

}  // namespace tensorheap::cli
