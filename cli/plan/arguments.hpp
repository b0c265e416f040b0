// The command line of `plan`. tensorheap-plan acts on it. tensorheap has it too, for its help,
// manual pages and completion, which work whether or not that program is installed.
#pragma once

#include <map>

#include "support/command.hpp"

namespace tensorheap::cli {

struct PlanArguments {
  static constexpr std::uint64_t no_capacity = UINT64_MAX;

  std::string path;
  std::string output;
  std::string svg;
  std::map<std::string, std::int64_t> dimensions;
  std::uint64_t capacity = no_capacity;
  std::optional<std::uint64_t> steps;
  Timeout time_limit = forever;
  bool in_place = false;
  bool json = false;

  void declare(CLI::App& app);
};

[[nodiscard]] CommandInfo plan_info();

}  // namespace tensorheap::cli
