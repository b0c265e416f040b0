// What a command is. Help, man pages and shell completion are all made from these descriptions.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorheap/result.hpp"
#include "tensorheap/timeout.hpp"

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

struct Option {
  /// "-o,--output", or a word in capitals for a positional argument.
  std::string names;
  std::string help;
  /// What stands for its value in help; empty for a flag. It also chooses what a shell completes:
  /// FILE, DIR, PID, BUFFER, KEPT, SOURCE (a buffer or a stream), FIELD (of that) or TOPIC (a
  /// command).
  std::string value_name;
  std::vector<std::string> choices;
  bool is_required = false;
  bool repeats = false;
  /// Once this positional argument has begun, nothing that follows is an option.
  bool takes_rest = false;
  std::function<Result<>(const std::string&)> set;

  [[nodiscard]] bool positional() const { return !names.starts_with('-'); }

  Option& value(std::string name);
  /// Matched in any letter case.
  Option& one_of(std::vector<std::string> values);
  Option& required();
  Option& rest();
};

/// Ties options to variables, which keep their values unless the option is given.
class Options {
 public:
  Option& add(std::string names, bool& flag, std::string help);
  Option& add(std::string names, std::string& text, std::string help);
  Option& add(std::string names, std::vector<std::string>& texts, std::string help);
  Option& add(std::string names, std::uint64_t& number, std::string help);
  Option& add(std::string names, std::optional<std::uint64_t>& number, std::string help);
  /// Reads "2", "0.5s", "250ms", "5m" or "1h".
  Option& add(std::string names, Timeout& time, std::string help);
  /// Reads what parse_size() does.
  Option& add_size(std::string names, std::uint64_t& bytes, std::string help);
  Option& add_json(bool& flag);
  Option& add(Option option);

  [[nodiscard]] const std::deque<Option>& all() const { return options_; }

 private:
  std::deque<Option> options_;
};

/// What every command is given.
struct Context {
  /// From --dir; usually empty. Pass it to runtime_dirs() or ClientOptions::dir.
  std::string dir;
  /// What follows the command's name, as it was typed.
  std::vector<std::string> arguments;

  void declare(Options& options);
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Options& options) = 0;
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

/// The CMake setting that left the command `name` out, or null.
[[nodiscard]] const std::string* left_out_by(std::string_view name);

/// Define one at namespace scope to add the command `T` to the program.
template <typename T>
struct Registration {
  explicit Registration(CommandInfo info) {
    info.make = [] { return std::make_unique<T>(); };
    add_command(std::move(info));
  }
};

}  // namespace tensorheap::cli
