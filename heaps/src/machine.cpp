#include "machine.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>

#include "error/fail.hpp"

namespace tensorheap::heaps {

std::vector<std::string> list_nodes(const std::string& directory, std::string_view prefix) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name.starts_with(prefix)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

Result<UniqueFd> open_node(const std::string& path, int access) {
  UniqueFd node(open(path.c_str(), access | O_CLOEXEC));
  if (node) return node;
  const int reason = errno;
  struct stat status{};
  if (reason == EPERM) {
    return fail(Code::permission_denied, "the daemon's cgroup may not open ", path,
                ". Allow it with DeviceAllow= in the service, or --device for a container");
  }
  if (reason != EACCES || stat(path.c_str(), &status) != 0) {
    return fail_with_errno(reason, concat("cannot open ", path));
  }
  const auto mode = status.st_mode;
  return fail(Code::permission_denied, "the daemon (uid ", geteuid(), ") cannot open ", path,
              ", which has mode 0", mode >> 6 & 7, mode >> 3 & 7, mode & 7, " and belongs to ",
              status.st_uid, ':', status.st_gid, ". Install tensorheap's udev rules, or run ",
              "`setfacl -m u:", geteuid(), ":rw ", path, "`, then restart the daemon");
}

std::optional<std::uint64_t> read_number(const std::string& file, std::string_view label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(label)) continue;
    const std::size_t start = std::min(line.find_first_not_of(" \t", label.size()), line.size());
    std::uint64_t number = 0;
    const auto parsed = std::from_chars(line.data() + start, line.data() + line.size(), number);
    return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace tensorheap::heaps
