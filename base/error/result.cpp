#include "tensorheap/result.hpp"

#include <array>
#include <system_error>

#include "error/fail.hpp"

namespace tensorheap {

std::string_view to_string(Code code) {
  static constexpr auto names = std::to_array<std::string_view>({"ok",
                                                                 "invalid_argument",
                                                                 "too_large",
                                                                 "unknown_heap",
                                                                 "unknown_device",
                                                                 "unknown_format",
                                                                 "unknown_token",
                                                                 "not_found",
                                                                 "already_published",
                                                                 "layout_mismatch",
                                                                 "conflict",
                                                                 "no_suitable_heap",
                                                                 "exhausted",
                                                                 "quota_exceeded",
                                                                 "permission_denied",
                                                                 "read_only",
                                                                 "timeout",
                                                                 "end_of_stream",
                                                                 "hold_limit",
                                                                 "closed",
                                                                 "forked",
                                                                 "no_daemon",
                                                                 "state_lost",
                                                                 "out_of_fds",
                                                                 "client_stalled",
                                                                 "protocol",
                                                                 "unsupported",
                                                                 "busy",
                                                                 "interrupted",
                                                                 "system",
                                                                 "bad_file",
                                                                 "request_failed"});
  static_assert(names.size() == static_cast<std::size_t>(Code::request_failed) + 1);
  const auto index = static_cast<std::size_t>(code);
  return index < names.size() ? names[index] : "unknown";
}

Failure fail_with_errno(int number, const std::string& what) {
  const std::string message = concat(what, ": ", std::generic_category().message(number));
  switch (number) {
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
      return fail(Code::out_of_fds, message,
                  ". Release buffers, or raise the limit on open files (ulimit -n)");
    case ENOMEM:
    case ENOSPC:
      return fail(Code::exhausted, message);
    case EFBIG:
      return fail(Code::too_large, message,
                  ". The limit on file size covers shared memory too. Raise it (ulimit -f)");
    case EACCES:
    case EPERM:
      return fail(Code::permission_denied, message);
    case ENOENT:
      return fail(Code::not_found, message);
    default:
      return fail(Code::system, message);
  }
}

}  // namespace tensorheap
