#include "streams/open_files.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "text/text.hpp"

namespace tensorheap::daemon {
namespace {

std::optional<std::uint32_t> count_open_files(pid_t pid) {
  const std::string folder = concat("/proc/", pid, "/fd");
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return std::nullopt;
  // From Linux 6.2 the size is the count, and anyone can read it.
  if (status.st_size > 0) return static_cast<std::uint32_t>(status.st_size);
  constexpr std::uint32_t too_many_to_list = 4096;
  std::error_code error;
  std::uint32_t count = 0;
  for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    if (++count == too_many_to_list) return std::nullopt;
  }
  return error ? std::nullopt : std::optional(count);
}

}  // namespace

std::optional<std::uint32_t> open_files_limit(pid_t pid) {
  // prlimit() would need the process to be of our own user.
  constexpr std::string_view label = "Max open files";
  std::ifstream limits(concat("/proc/", pid, "/limits"));
  for (std::string line; std::getline(limits, line);) {
    if (!line.starts_with(label)) continue;
    return static_cast<std::uint32_t>(std::strtoul(&line[label.size()], nullptr, 10));
  }
  return std::nullopt;
}

std::optional<std::uint32_t> free_descriptors(pid_t pid) {
  const auto limit = open_files_limit(pid);
  const auto open = limit ? count_open_files(pid) : std::nullopt;
  if (!open) return std::nullopt;
  return *limit - std::min(*limit, *open);
}

}  // namespace tensorheap::daemon
