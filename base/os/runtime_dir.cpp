#include "os/runtime_dir.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>

namespace tensorheap {

std::string absolute_path(std::string_view path) {
  if (path.empty() || path.starts_with('/')) return std::string(path);
  std::array<char, PATH_MAX> here{};
  if (getcwd(here.data(), here.size()) == nullptr) return std::string(path);
  std::string base = here.data();
  if (base == "/") base.clear();
  // Leading dots are taken now, since the directory that they start from may be removed.
  while (path.starts_with("./") || path.starts_with("../")) {
    if (path[1] == '.' && !base.empty()) base.erase(base.rfind('/'));
    path.remove_prefix(path.find('/') + 1);
  }
  return base.append("/").append(path);
}

std::vector<std::string> runtime_dirs(const std::string& chosen) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value == nullptr ? "" : value);
  };
  if (!chosen.empty()) return {absolute_path(chosen)};
  if (const std::string dir = variable("TENSORHEAP_DIR"); !dir.empty()) return {absolute_path(dir)};
  std::vector<std::string> dirs = {"/run/tensorheap"};
  if (const std::string dir = variable("XDG_RUNTIME_DIR"); !dir.empty()) {
    dirs.push_back(absolute_path(dir) + "/tensorheap");
  }
  return dirs;
}

}  // namespace tensorheap
