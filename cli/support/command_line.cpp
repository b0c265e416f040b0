#include "support/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "error/fail.hpp"

namespace tensorheap::cli {
namespace {

CLI::Option* declare_to_parser(CLI::App& parser, const Option& option) {
  if (option.value_name.empty()) return parser.add_flag(option.names)->disable_flag_override();
  CLI::Option* declared = parser.add_option(option.names)->required(option.is_required);
  if (option.takes_rest) parser.positionals_at_end();
  if (option.repeats && option.positional()) declared->expected(1, -1)->allow_extra_args();
  // Of an option that does not repeat, the last value wins.
  return declared->take_all();
}

}  // namespace

Result<bool> parse_arguments(const Options& options, std::vector<std::string> arguments) {
  CLI::App parser;
  std::vector<CLI::Option*> declared;
  for (const Option& option : options.all()) declared.push_back(declare_to_parser(parser, option));

  // CLI11 would split "[a,b]" into a list. No real argument ends in a NUL, so one can guard it.
  for (std::string& argument : arguments) {
    if (argument.ends_with(']')) argument += '\0';
  }
  std::ranges::reverse(arguments);
  try {
    parser.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return false;
  } catch (const CLI::ParseError& error) {
    return fail(Code::invalid_argument, error.what());
  }

  for (std::size_t i = 0; i < declared.size(); ++i) {
    const Option& option = options.all()[i];
    for (std::string value : declared[i]->results()) {
      if (value.ends_with('\0')) value.pop_back();
      if (const auto stored = option.set(value); !stored) {
        return fail(Code::invalid_argument, declared[i]->get_name(), ": ", stored.error().message);
      }
    }
  }
  return true;
}

}  // namespace tensorheap::cli
