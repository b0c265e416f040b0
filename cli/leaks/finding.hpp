#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "leaks/census.hpp"
#include "support/flows.hpp"

namespace tensorheap::cli {

/// One thing that one process does wrong.
struct Finding {
  /// "growing", "held", "stalled", "pinned", "stranded", "full" or "foreign".
  std::string kind;
  /// Its pid is 0 if no process that can be seen is to blame.
  v1::Process process;
  std::uint64_t bytes = 0;
  std::string message;
  std::string stream;
  std::string service;
  std::string heap;
  /// For "pinned", "stranded" and "foreign".
  std::vector<Pin> pins;
  /// For "stranded": what `rm` takes.
  std::vector<std::string> buffer_ids;
};

/// What the daemon knows.
struct Records {
  v1::Status status;
  std::vector<v1::HeapEntry> heaps;
  BufferEntries buffers;
  std::vector<v1::ClientEntry> clients;
  Flows flows;
};

[[nodiscard]] Result<Records> read_records(Inspector& inspector);

/// Clients that have been gaining buffers for at least `time`, and still are.
[[nodiscard]] std::vector<Finding> growing_clients(const Records& records, Timeout time);
/// Subscribers, workers and callers that have held a frame for `time`, or take none from a full
/// queue in that time. It watches such a queue until it moves, or the time is up.
[[nodiscard]] Result<std::vector<Finding>> stuck_subscribers(Inspector& inspector,
                                                             const Records& records, Timeout time);
/// Buffers that nobody holds, and that a token such as a pickle's keeps unopened for `time`.
[[nodiscard]] Result<std::vector<Finding>> stranded_buffers(Inspector& inspector,
                                                            const Records& records, Timeout time);
/// Each heap that is nearly full, with the largest process of its largest user.
[[nodiscard]] std::vector<Finding> full_heaps(const Records& records);

struct Strays {
  std::vector<Finding> findings;
  std::size_t unexamined_processes = 0;
};
/// Memory that the kernel knows and the daemon does not: released buffers, and foreign dma-bufs.
[[nodiscard]] Result<Strays> stray_memory(Inspector& inspector, const Records& records);

}  // namespace tensorheap::cli
