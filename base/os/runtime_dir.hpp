#pragma once

#include <string>
#include <vector>

namespace tensorheap {

inline constexpr const char* api_socket_name = "api.sock";
inline constexpr const char* fd_socket_name = "fd.sock";
inline constexpr const char* pid_file_name = "tensorheapd.pid";

/// Where a daemon may be, in the order to try: `chosen` if it is not empty, else $TENSORHEAP_DIR,
/// else /run/tensorheap and $XDG_RUNTIME_DIR/tensorheap.
[[nodiscard]] std::vector<std::string> runtime_dirs(const std::string& chosen = {});

}  // namespace tensorheap
