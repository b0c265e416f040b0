#include "error/fail.hpp"
#include "support/command_line.hpp"
#include "support/program.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {
namespace {

Result<int> run_program(std::vector<std::string> arguments) {
  Invocation program(program_info());
  bool version = false;
  std::vector<std::string> words;
  program.app.add_flag("-V,--version", version);
  program.app.positionals_at_end()->add_option("COMMAND", words);
  TH_ASSIGN(const bool parsed, program.parse(std::move(arguments)));
  if (!parsed || version) {
    print(version ? "tensorheap " TENSORHEAP_VERSION "\n" : program_help());
    return exit_ok;
  }
  if (words.empty()) return fail(Code::invalid_argument, "name a command. See `tensorheap --help`");
  TH_ASSIGN(const CommandInfo* info, find_command(words[0]));
  return run_command(*info, program.context, {words.begin() + 1, words.end()});
}

}  // namespace
}  // namespace tensorheap::cli

int main(int argc, char** argv) {
  using namespace tensorheap::cli;
  return report_outcome(run_program({argv + 1, argv + argc}));
}
