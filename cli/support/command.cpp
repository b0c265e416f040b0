#include "support/command.hpp"

#include <algorithm>
#include <map>

#include "error/fail.hpp"

namespace tensorheap::cli {
namespace {

std::vector<CommandInfo>& registered_commands() {
  static std::vector<CommandInfo> all;
  return all;
}

std::map<std::string, std::string, std::less<>>& left_out_commands() {
  static std::map<std::string, std::string, std::less<>> all;
  return all;
}

}  // namespace

int exit_status(Code code) {
  switch (code) {
    case Code::invalid_argument:
      return exit_usage;
    case Code::no_daemon:
      return exit_no_daemon;
    case Code::not_found:
      return exit_not_found;
    case Code::permission_denied:
      return exit_denied;
    default:
      return exit_failed;
  }
}

const std::vector<CommandInfo>& commands() { return registered_commands(); }

void add_command(CommandInfo info) {
  auto& all = registered_commands();
  const auto place = std::ranges::lower_bound(all, info.name, {}, &CommandInfo::name);
  all.insert(place, std::move(info));
}

LeftOut::LeftOut(std::string name, std::string cmake_setting) {
  left_out_commands().emplace(std::move(name), std::move(cmake_setting));
}

Result<const CommandInfo*> find_command(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &CommandInfo::name);
  if (found != commands().end()) return &*found;
  if (const auto absent = left_out_commands().find(name); absent != left_out_commands().end()) {
    return fail(Code::unsupported, name, " was left out of this build. Build with -D",
                absent->second, "=ON to have it");
  }
  return fail(Code::invalid_argument, quote(name), " is not a command. See `tensorheap --help`");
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

}  // namespace tensorheap::cli
