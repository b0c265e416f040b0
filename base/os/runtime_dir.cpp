#include "os/runtime_dir.hpp"

#include <cstdlib>

namespace tensorheap {

std::vector<std::string> runtime_dirs(const std::string& chosen) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value == nullptr ? "" : value);
  };
  if (!chosen.empty()) return {chosen};
  if (const std::string dir = variable("TENSORHEAP_DIR"); !dir.empty()) return {dir};
  std::vector<std::string> dirs = {"/run/tensorheap"};
  if (const std::string dir = variable("XDG_RUNTIME_DIR"); !dir.empty()) {
    dirs.push_back(dir + "/tensorheap");
  }
  return dirs;
}

}  // namespace tensorheap
