#include "leaks/census.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "support/kernel_files.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::string_view buffer_prefix = "th:";
constexpr std::string_view client_page_path = "/memfd:th-page (deleted)";

/// From the path that /proc shows for an fd or a mapping; nothing for other files.
std::optional<Pin> pin_from_path(std::string_view path) {
  constexpr std::string_view memfd = "/memfd:";
  constexpr std::string_view dma_buf = "/dmabuf:";
  constexpr std::string_view deleted = " (deleted)";
  if (path.starts_with(dma_buf)) {
    return Pin{.identity = {.dma_buf = true}, .name = std::string(path.substr(dma_buf.size()))};
  }
  if (!path.starts_with(memfd) || !path.ends_with(deleted)) return std::nullopt;
  path.remove_suffix(deleted.size());
  const Pin pin{.name = std::string(path.substr(memfd.size()))};
  return pin.buffer_id().empty() ? std::nullopt : std::optional(pin);
}

/// The names in a directory, which may vanish meanwhile.
std::vector<std::string> directory_names(const std::filesystem::path& path,
                                         std::error_code& error) {
  std::vector<std::string> names;
  for (std::filesystem::directory_iterator at(path, error), end; !error && at != end;
       at.increment(error)) {
    names.push_back(at->path().filename());
  }
  return names;
}

/// False if this user may not look.
bool examine_fds(const std::filesystem::path& folder, Pins& pins) {
  std::error_code error;
  for (const std::string& number : directory_names(folder / "fd", error)) {
    const std::filesystem::path link = folder / "fd" / number;
    auto pin = pin_from_path(std::filesystem::read_symlink(link, error).native());
    if (error == std::errc::permission_denied) break;
    struct stat status{};
    if (!pin || stat(link.c_str(), &status) != 0) continue;
    pin->identity.inode = status.st_ino;
    pin->size = status.st_size;
    pin->by_fd = true;
    pin->empty = !pin->identity.dma_buf && status.st_blocks == 0;
    if (pin->identity.dma_buf)
      pin->exporter = KernelFields(folder / "fdinfo" / number).text("exp_name");
    pins.emplace(pin->identity, *pin);
  }
  return error != std::errc::permission_denied;
}

}  // namespace

void read_mappings(std::istream&& maps, ExaminedProcess& process) {
  for (std::string line; std::getline(maps, line);) {
    // START-END PERMISSIONS OFFSET DEVICE INODE PATH
    const std::string_view path =
        std::string_view(line).substr(std::min(line.find('/'), line.size()));
    if (path == client_page_path) process.is_client = true;
    auto found = pin_from_path(path);
    if (!found) continue;
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    char dash = 0;
    std::string unused;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> unused >> offset >> unused >>
        std::dec >> found->identity.inode;
    Pin& pin = process.pins.emplace(found->identity, *found).first->second;
    pin.by_mapping = true;
    if (!pin.by_fd) pin.size = std::max(pin.size, offset + (end - start));
  }
}

Pins read_dma_bufs(std::istream&& list) {
  Pins pins;
  for (std::string line; std::getline(list, line);) {
    // SIZE FLAGS MODE COUNT EXPORTER INODE NAME, between tabs. Attachments' lines are indented.
    Pin pin{.identity = {.dma_buf = true}};
    std::istringstream fields(line);
    std::string unused;
    fields >> pin.size >> unused >> unused >> unused;
    if (!(std::getline(fields.ignore(), pin.exporter, '\t') >> pin.identity.inode)) continue;
    std::getline(fields.ignore(), pin.name);
    if (pin.name == "<none>") pin.name.clear();
    pins.emplace(pin.identity, pin);
  }
  return pins;
}

std::string Pin::buffer_id() const {
  const std::size_t end = name.find_first_not_of("0123456789", buffer_prefix.size());
  if (!name.starts_with(buffer_prefix) || end == std::string::npos || name[end] != ':') return {};
  return name.substr(buffer_prefix.size(), end - buffer_prefix.size());
}

std::string Pin::buffer_name() const {
  const std::string id = buffer_id();
  if (id.empty()) return name;
  const std::string rest = name.substr(buffer_prefix.size() + id.size() + 1);
  return tag().empty() ? rest : rest.substr(0, rest.rfind(" @"));
}

std::string Pin::tag() const {
  constexpr std::size_t longest_memfd_name = 249;
  const std::size_t mark = name.rfind(" @");
  if (identity.dma_buf || mark == std::string::npos || name.size() >= longest_memfd_name ||
      name.find_first_not_of("0123456789", mark + 2) != std::string::npos) {
    return {};
  }
  return name.substr(mark + 2);
}

Census take_census() {
  Census census{.dma_bufs = read_dma_bufs(std::ifstream("/sys/kernel/debug/dma_buf/bufinfo"))};
  const std::filesystem::path proc = "/proc";
  std::error_code ignored;
  for (const std::string& number : directory_names(proc, ignored)) {
    if (number.find_first_not_of("0123456789") != std::string::npos) continue;
    ExaminedProcess process{.pid = std::stoi(number)};
    const KernelFields status(proc / number / "status");
    const bool kernel_thread = status.text("VmSize").empty() && status.number("Threads") <= 1;
    if (kernel_thread) continue;
    if (!examine_fds(proc / number, process.pins)) {
      ++census.unexamined;
      continue;
    }
    read_mappings(std::ifstream(proc / number / "maps"), process);
    process.name = status.text("Name");
    process.parent = static_cast<pid_t>(status.number("PPid"));
    process.uid = static_cast<uid_t>(status.number("Uid"));
    for (auto& [identity, pin] : process.pins) {
      if (const auto known = census.dma_bufs.find(identity); known != census.dma_bufs.end()) {
        pin.size = known->second.size;
        pin.exporter = known->second.exporter;
      }
    }
    census.processes.push_back(std::move(process));
  }
  return census;
}

}  // namespace tensorheap::cli
