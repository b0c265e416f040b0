#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "error/fail.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::cli {

/// Readable once the user has asked the program to end.
[[nodiscard]] inline Result<UniqueFd> watch_for_stop() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  UniqueFd fd(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!fd) return fail_errno("cannot watch for signals");
  return fd;
}

}  // namespace tensorheap::cli
