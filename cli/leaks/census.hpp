// The kernel's view of who holds dma-bufs and tensorheap's memfds, from /proc and debugfs.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <istream>
#include <map>
#include <string>
#include <vector>

namespace tensorheap::cli {

/// Names a piece of memory. memfds and dma-bufs count their inodes separately.
struct Identity {
  bool dma_buf = false;
  std::uint64_t inode = 0;
  auto operator<=>(const Identity&) const = default;
};

/// One piece of memory, and how one process keeps it alive.
struct Pin {
  Identity identity;
  /// As the kernel has it.
  std::string name;
  /// The driver that made a dma-buf, where the kernel tells.
  std::string exporter;
  /// Of memory that is only mapped, as much as the mappings show.
  std::uint64_t size = 0;
  bool by_fd = false;
  bool by_mapping = false;
  /// A memfd without pages. A client's cache may have such a one open until its next call.
  bool empty = false;

  /// The id that it had when a daemon made it; empty if none did.
  [[nodiscard]] std::string buffer_id() const;
  /// Its name, less that id and the tag.
  [[nodiscard]] std::string buffer_name() const;
  /// That of the daemon which made it. Empty for a dma-buf, or a name that left no room.
  [[nodiscard]] std::string tag() const;
};

using Pins = std::map<Identity, Pin>;

struct ExaminedProcess {
  pid_t pid = 0;
  pid_t parent = 0;
  uid_t uid = 0;
  std::string name;
  /// It maps the page that a daemon gives each of its clients.
  bool is_client = false;
  Pins pins;
};

struct Census {
  std::vector<ExaminedProcess> processes;
  /// Processes that this user may not look into.
  std::size_t unexamined = 0;
  /// Every dma-buf of the machine, if debugfs is there and readable.
  Pins dma_bufs;
};

[[nodiscard]] Census take_census();

/// From /proc/PID/maps, and from debugfs. Any process chooses the names in them.
void read_mappings(std::istream&& maps, ExaminedProcess& process);
[[nodiscard]] Pins read_dma_bufs(std::istream&& list);

}  // namespace tensorheap::cli
