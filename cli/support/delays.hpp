// Who makes frames late. Rates alone cannot say: behind a slow lossless stage, every stream has the
// same. So this looks for queues that stay full in front of a process that waits for nobody.
#pragma once

#include "support/flows.hpp"

namespace tensorheap::cli {

struct Delay {
  /// "silent": a publisher has stopped. "stuck": a reader has. "slow": it cannot keep up. "stale":
  /// it cannot, and its queue makes it read old frames.
  std::string kind;
  v1::Process process;
  /// Of the stream or the service.
  std::string name;
  /// What the process does, to follow its name.
  std::string message;
  std::string fix;
  /// The higher, the more of the pipeline it holds up.
  double weight = 0;

  [[nodiscard]] std::string sentence() const;
};

/// The bottleneck first.
[[nodiscard]] std::vector<Delay> find_delays(const Flows& flows);

/// The same for all the clients of one process. Those out of sight count as one for each user.
[[nodiscard]] std::string process_key(const v1::Process& process);

}  // namespace tensorheap::cli
