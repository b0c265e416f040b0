// What the daemon inherits from whoever starts it: limits, signal dispositions and descriptors.
#pragma once

#include <string>
#include <vector>

namespace tensorheap::daemon {

/// Turns the signals that a client's request can raise into errors of the system call, and lifts
/// the soft limits that only get in the way.
void prepare_process();

/// A sentence for each limit that stays in force, and that clients will feel.
[[nodiscard]] std::vector<std::string> limit_warnings();

}  // namespace tensorheap::daemon
