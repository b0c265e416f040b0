#include "support/command_line.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::size_t help_width = 80;

class SpacedNames : public CLI::Formatter {
  std::string make_option_name(const CLI::Option* option, bool positional) const override {
    return join(split(CLI::Formatter::make_option_name(option, positional), ','));
  }
};

std::string examples_of(const CommandInfo& info) {
  std::string text = "Examples:\n";
  for (const Example& example : info.examples) {
    text += concat("  ", example.command_line, '\n', wrap(example.purpose, help_width, 6));
  }
  text.pop_back();
  return text;
}

}  // namespace

Invocation::Invocation(const CommandInfo& info)
    : command(info.make ? info.make() : nullptr),
      app(wrap(concat(info.summary, ".\n", info.description), help_width),
          info.make ? "tensorheap " + info.name : info.name) {
  app.formatter(std::make_shared<SpacedNames>())->footer(examples_of(info));
  if (command) command->declare(app);
  app.add_option("--dir", context.dir, "The daemon's runtime directory")->type_name("DIR");
}

Result<bool> Invocation::parse(std::vector<std::string> arguments) {
  // CLI11 would split "[a,b]" into a list. No real argument ends in a NUL, so one can guard it.
  for (std::string& argument : arguments) {
    if (argument.ends_with(']')) argument += '\0';
  }
  for (CLI::Option* option : app.get_options()) {
    if (option->get_items_expected_max() == 0) {
      option->disable_flag_override();
      continue;
    }
    option->transform([](const std::string& text) { return text.substr(0, text.find('\0')); });
    // An option takes one word each time that it is given. Unless it gathers them, the last wins.
    if (option->nonpositional()) option->allow_extra_args(false);
    option->get_items_expected_max() > 1 ? option->take_all() : option->take_last();
  }
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return false;
  } catch (const CLI::ParseError& error) {
    return fail(Code::invalid_argument, error.what());
  }
  return true;
}

std::string program_help() {
  Invocation program(program_info());
  program.app.get_formatter()->column_width(14);
  program.app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  program.app.add_flag("-V,--version")->description("Print the version");
  for (const CommandInfo& info : commands()) {
    program.app.add_subcommand(info.name, info.summary)->group("Commands");
  }
  std::string statuses = "Exit status:\n";
  for (const auto& [status, meaning] : exit_statuses)
    statuses += concat("  ", status, "  ", meaning, '\n');
  return program.app.require_subcommand(1)
      ->footer(concat(statuses, '\n', examples_of(program_info())))
      ->help();
}

}  // namespace tensorheap::cli
