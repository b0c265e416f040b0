#include "error/fail.hpp"
#include "support/command_line.hpp"
#include "support/help.hpp"
#include "support/program.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

Result<int> run_program(std::vector<std::string> arguments) {
  Context context;
  bool version = false;
  std::vector<std::string> words;
  Options options;
  context.declare(options);
  options.add("-V,--version", version, "");
  options.add("COMMAND", words, "").rest();
  TH_ASSIGN(const bool parsed, parse_arguments(options, std::move(arguments)));
  if (!parsed || version) {
    print(version ? "tensorheap " TENSORHEAP_VERSION "\n" : program_help());
    return exit_ok;
  }
  if (words.empty()) return fail(Code::invalid_argument, "name a command. See `tensorheap --help`");
  TH_ASSIGN(const CommandInfo* info, find_command(words[0]));
  return run_command(*info, context, {words.begin() + 1, words.end()});
}

}  // namespace
}  // namespace tensorheap::cli

int main(int argc, char** argv) {
  using namespace tensorheap::cli;
  return report_outcome(run_program({argv + 1, argv + argc}));
}
