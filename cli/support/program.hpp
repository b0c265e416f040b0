// Running a command, here or in another program of the project.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "error/fail.hpp"
#include "support/command.hpp"

namespace tensorheap::cli {

/// Parses `arguments`, and runs the command or prints its help.
[[nodiscard]] Result<int> run_command(const CommandInfo& info, const Context& context,
                                      std::vector<std::string> arguments);

/// Prints an error, if it is one. Returns the exit status.
[[nodiscard]] int report_outcome(const Result<int>& outcome);

/// The path of the program `name` of this same installation, or else of the first on $PATH.
[[nodiscard]] std::optional<std::string> find_program(const std::string& name);

/// Replaces this process. It returns only if it cannot.
[[nodiscard]] Failure become_program(const std::string& program,
                                     std::vector<std::string> arguments);

}  // namespace tensorheap::cli
