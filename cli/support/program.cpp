#include "support/program.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "error/fail.hpp"
#include "support/command_line.hpp"
#include "support/format.hpp"
#include "support/terminal.hpp"

namespace tensorheap::cli {

Result<int> run_command(const CommandInfo& info, const Context& context,
                        std::vector<std::string> arguments) {
  Invocation invocation(info);
  invocation.context = context;
  invocation.context.arguments = arguments;
  const auto parsed = invocation.parse(std::move(arguments));
  if (!parsed) {
    return fail(Code::invalid_argument, parsed.error().message, ". See `tensorheap ", info.name,
                " --help`");
  }
  if (*parsed) return invocation.command->run(invocation.context);
  print(invocation.app.help());
  return exit_ok;
}

int report_outcome(const Result<int>& outcome) {
  if (outcome) return *outcome;
  print_diagnostic(outcome.error().message);
  return exit_status(outcome.error().code);
}

std::optional<std::string> find_program(const std::string& name) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path own = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  std::vector<fs::path> folders;
  if (own.is_absolute()) folders = {own, own / "../sbin"};
  const char* path = std::getenv("PATH");
  for (const std::string& folder : split(path == nullptr ? "/usr/bin:/bin" : path, ':')) {
    folders.emplace_back(folder);
  }
  for (const fs::path& folder : folders) {
    fs::path program = folder / name;
    if (fs::is_regular_file(program, ignored) && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

Failure become_program(const std::string& program, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), program);
  std::vector<char*> words(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  execv(program.c_str(), words.data());
  return fail_errno("cannot run ", quote(program));
}

}  // namespace tensorheap::cli
