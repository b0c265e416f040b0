// What /proc says of another process's descriptors. A sandbox or a pid namespace may hide it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace tensorheap::daemon {

/// Its soft RLIMIT_NOFILE.
[[nodiscard]] std::optional<std::uint32_t> open_files_limit(pid_t pid);
/// How many more it can open just now.
[[nodiscard]] std::optional<std::uint32_t> free_descriptors(pid_t pid);

}  // namespace tensorheap::daemon
