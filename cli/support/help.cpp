#include "support/help.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "support/format.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::size_t help_width = 80;

std::string definition(const std::string& term, const std::string& meaning, std::size_t indent) {
  std::string text = "  " + term;
  if (text.size() + 2 > indent) return concat(text, '\n', wrap(meaning, help_width, indent));
  return text + wrap(meaning, help_width, indent).substr(text.size());
}

std::string introduction(const CommandInfo& info, const std::string& usage) {
  return concat("Usage: tensorheap ", usage, "\n\n",
                wrap(concat(info.summary, ".\n", info.description), help_width));
}

std::string examples_section(const CommandInfo& info) {
  std::string text = "\nExamples:\n";
  for (const Example& example : info.examples) {
    text += concat("  ", example.command_line, '\n', wrap(example.purpose, help_width, 6));
  }
  return text;
}

}  // namespace

Invocation::Invocation(const CommandInfo& info) : command(info.make()) {
  command->declare(options);
  context.declare(options);
}

CommandInfo program_info() {
  return {.name = "tensorheap",
          .summary = "See who holds the shared buffers of this machine",
          .description =
              "The daemon is looked for in --dir, else $TENSORHEAP_DIR, else /run/tensorheap, else "
              "$XDG_RUNTIME_DIR/tensorheap. You see your own user's buffers; root and operators "
              "see everyone's.",
          .examples = {{"tensorheap top", "Who is using the memory, live."},
                       {"tensorheap leaks", "Who is holding on to it."},
                       {"tensorheap ls --help", "The options of one command."}}};
}

Result<const CommandInfo*> find_command(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &CommandInfo::name);
  if (found != commands().end()) return &*found;
  if (const std::string* setting = left_out_by(name)) {
    return fail(Code::unsupported, name, " was left out of this build. Build with -D", *setting,
                "=ON to have it");
  }
  return fail(Code::invalid_argument, quote(name), " is not a command. See `tensorheap --help`");
}

std::string synopsis(const Options& options) {
  std::string text = "[OPTIONS]";
  for (const Option& option : options.all()) {
    if (option.takes_rest) text += " --";
    if (option.is_required) {
      text += concat(' ', signature(option).substr(option.names.find(',') == 2 ? 4 : 0));
    } else if (option.positional()) {
      text += concat(" [", signature(option), ']');
    }
  }
  return text;
}

std::string signature(const Option& option) {
  if (option.positional()) return option.names + (option.repeats ? "..." : "");
  const std::string names = join(split(option.names, ','));
  return option.value_name.empty() ? names : concat(names, ' ', option.value_name);
}

std::string explanation(const Option& option) {
  return option.choices.empty() ? option.help : concat(option.help, ": ", join(option.choices));
}

std::string program_help() {
  const CommandInfo program = program_info();
  std::string text = introduction(program, program_synopsis);
  text += "\nCommands:\n";
  for (const CommandInfo& info : commands()) text += definition(info.name, info.summary, 14);
  text += "\nExit status:\n";
  for (const auto& [status, meaning] : exit_statuses)
    text += definition(concat(status), meaning, 5);
  return text + examples_section(program);
}

std::string command_help(const CommandInfo& info) {
  constexpr std::size_t indent = 26;
  const Invocation invocation(info);
  std::string text = introduction(info, concat(info.name, ' ', synopsis(invocation.options)));
  text += "\nOptions:\n";
  for (const Option& option : invocation.options.all()) {
    text += definition(signature(option), explanation(option), indent);
  }
  return text + definition("-h, --help", "Print this help", indent) + examples_section(info);
}

}  // namespace tensorheap::cli
