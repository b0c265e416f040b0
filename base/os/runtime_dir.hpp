#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorheap {

inline constexpr const char* api_socket_name = "api.sock";
inline constexpr const char* fd_socket_name = "fd.sock";
inline constexpr const char* pid_file_name = "tensorheapd.pid";

/// `path` as it is now, in a form that a change of working directory leaves alone. Links in it are
/// not resolved. An empty path stays empty.
[[nodiscard]] std::string absolute_path(std::string_view path);

/// Where a daemon may be, in the order to try: `chosen` if it is not empty, else $TENSORHEAP_DIR,
/// else /run/tensorheap and $XDG_RUNTIME_DIR/tensorheap. Each is an absolute_path().
[[nodiscard]] std::vector<std::string> runtime_dirs(const std::string& chosen = {});

}  // namespace tensorheap
