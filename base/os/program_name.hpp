#pragma once

#include <cerrno>
#include <cstdlib>

namespace tensorheap {

/// The last part of argv[0].
[[nodiscard]] inline const char* own_program_name() {
#ifdef __BIONIC__
  return getprogname();
#else
  return program_invocation_short_name;
#endif
}

}  // namespace tensorheap
