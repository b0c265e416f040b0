// What a command is. Help, man pages and shell completion are all made from these descriptions.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/timeout.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's.
class App;
}

namespace tensorheap::cli {

inline constexpr int exit_ok = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_no_daemon = 3;
inline constexpr int exit_not_found = 4;
inline constexpr int exit_denied = 5;
inline constexpr int exit_findings = 6;

inline constexpr std::array<std::pair<int, const char*>, 7> exit_statuses = {{
    {exit_ok, "Success."},
    {exit_failed, "Any other failure."},
    {exit_usage, "The command line is wrong."},
    {exit_no_daemon, "No daemon answers."},
    {exit_not_found, "There is no such buffer, stream, field, region or file."},
    {exit_denied, "Permission is denied."},
    {exit_findings, "doctor found an error, or leaks --check a leak."},
}};

[[nodiscard]] int exit_status(Code code);

/// What every command is given.
struct Context {
  /// From --dir; usually empty. Pass it to runtime_dirs() or ClientOptions::dir.
  std::string dir;
  /// What follows the command's name, as it was typed.
  std::vector<std::string> arguments;
};

class Command {
 public:
  virtual ~Command() = default;
  /// An option's type name also chooses what a shell completes: FILE, DIR, PID, BUFFER, KEPT,
  /// STREAM, SOURCE (a buffer or a stream), FIELD (of that) or TOPIC (a command).
  virtual void declare(CLI::App& app) = 0;
  /// Returns the exit status. An error is printed, and its code chooses the status.
  virtual Result<int> run(const Context& context) = 0;
};

struct Example {
  std::string command_line;
  std::string purpose;
};

struct CommandInfo {
  std::string name;
  /// One line, without a full stop.
  std::string summary;
  /// Paragraphs, separated by newlines. They are wrapped when shown.
  std::string description;
  std::vector<Example> examples;
  std::function<std::unique_ptr<Command>()> make;
};

/// In order of name.
[[nodiscard]] const std::vector<CommandInfo>& commands();
void add_command(CommandInfo info);

/// Define one at namespace scope for a command that this build lacks, to tell whoever asks for it.
struct LeftOut {
  LeftOut(std::string name, std::string cmake_setting);
};

[[nodiscard]] Result<const CommandInfo*> find_command(std::string_view name);
/// The program itself, described as a command.
[[nodiscard]] CommandInfo program_info();

/// Define one at namespace scope to add the command `T` to the program.
template <typename T>
struct Registration {
  explicit Registration(CommandInfo info) {
    info.make = [] { return std::make_unique<T>(); };
    add_command(std::move(info));
  }
};

}  // namespace tensorheap::cli
