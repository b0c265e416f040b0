#pragma once

#include <string>
#include <vector>

#include "support/command.hpp"
#include "support/flows.hpp"

namespace tensorheap::cli {

enum class Verdict { ok, warning, error };

struct Check {
  Verdict verdict = Verdict::ok;
  /// Such as "socket api.sock" or "heap host".
  std::string subject;
  std::string detail;
  /// What to do, unless the verdict is ok.
  std::string fix;
};

using Checks = std::vector<Check>;

/// Its version, and the calls that it really has.
Check check_kernel();
/// Adds a warning if this kernel leaves the daemon the master of the heap's DRM card.
void check_drm_master(const v1::HeapEntry& heap, const v1::Status& status, Checks& checks);
/// The runtime directory and its sockets. Returns the directory, if a daemon listens there.
std::optional<std::string> check_sockets(const Context& context, Checks& checks);
/// Versions, settings, limits, heaps and devices.
void check_daemon(const std::string& dir, Checks& checks);
/// Streams, patterns and services that lack a peer, refuse one or have lost work; silent
/// publishers, and subscribers that read stale frames.
void check_flows(const Flows& flows, Checks& checks);

}  // namespace tensorheap::cli
