#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tensorheap/result.hpp"
#include "tensorheap/v1/inspector.pb.h"

namespace tensorheap::metrics {

/// What the Inspector would tell root.
struct Snapshot {
  v1::Status status;
  v1::HeapList heaps;
  v1::ClientList clients;
  v1::StreamList streams;
  v1::PatternList patterns;
  v1::ServiceList services;
};

/// Called for each scrape, on the exporter's own thread. Destroying the exporter waits for it.
using TakeSnapshot = std::function<Snapshot()>;

/// Serves /metrics over HTTP for as long as it lives.
class Exporter {
 public:
  virtual ~Exporter() = default;
};

/// `address` is "host:port".
[[nodiscard]] Result<std::unique_ptr<Exporter>> serve(const std::string& address,
                                                      const TakeSnapshot& take_snapshot);

}  // namespace tensorheap::metrics
