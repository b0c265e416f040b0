#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tl/expected.hpp>

namespace tensorheap {

/// What went wrong. The numbers are part of the protocol and of the C API, and never change.
enum class Code : std::uint32_t {
  ok = 0,
  invalid_argument = 1,   ///< A value that can never be right.
  too_large = 2,          ///< A size overflows, or a stated limit is passed.
  unknown_heap = 3,       ///< No heap has that name.
  unknown_device = 4,     ///< The configuration has no such device.
  unknown_format = 5,     ///< No pixel format or dtype has that name.
  unknown_token = 6,      ///< The token was never issued, or its buffer is gone.
  not_found = 7,          ///< No such buffer, stream, tensor or file.
  already_published = 8,  ///< The stream has a live publisher.
  layout_mismatch = 9,    ///< The layout is not the one that was expected.
  conflict = 10,          ///< Two parties' needs cannot both be met.
  no_suitable_heap = 11,  ///< No heap on this machine meets the needs.
  exhausted = 12,         ///< A heap or an arena is full.
  quota_exceeded = 13,    ///< The client or its user is at a quota.
  permission_denied = 14,
  read_only = 15,       ///< A write to memory that was lent or shared for reading.
  timeout = 16,         ///< The wait ended first. Nothing was lost.
  end_of_stream = 17,   ///< The publisher has finished and the queue is empty.
  hold_limit = 18,      ///< The subscriber already holds as many frames as it asked for.
  closed = 19,          ///< The handle was released, sent, closed or moved from.
  forked = 20,          ///< The handle belongs to the parent of this process.
  no_daemon = 21,       ///< Nothing answers in the runtime directory.
  state_lost = 22,      ///< The daemon started afresh, and no longer knows this client.
  out_of_fds = 23,      ///< This process or the daemon has no file descriptor left.
  client_stalled = 24,  ///< The client has not read what the daemon sent it.
  protocol = 25,        ///< A peer sent something malformed, or speaks another version.
  unsupported = 26,     ///< This machine, library or kind of memory cannot do that.
  busy = 27,            ///< Something else is using it right now.
  interrupted = 28,     ///< `ClientOptions::keep_waiting` ended the wait.
  system = 29,          ///< A system call or an outside library failed.
  bad_file = 30,        ///< A configuration, model or other file is malformed.
  request_failed = 31,  ///< A service's worker failed the request, or two died with it.
};

/// The enumerator's name, such as "unknown_heap".
[[nodiscard]] std::string_view to_string(Code code);

struct Error {
  Code code = Code::system;
  /// Names the cause and, where there is one, the remedy.
  std::string message;
};

template <typename T = void>
using Result = tl::expected<T, Error>;

}  // namespace tensorheap
