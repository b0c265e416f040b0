#include "metrics/exporter.hpp"

#include <prometheus/exposer.h>

#include <mutex>

#include "error/fail.hpp"
#include "metrics/families.hpp"

namespace tensorheap::metrics {
namespace {

class SnapshotCollector : public prometheus::Collectable {
 public:
  explicit SnapshotCollector(TakeSnapshot take_snapshot)
      : take_snapshot_(std::move(take_snapshot)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::scoped_lock lock(mutex_);
    return families_of(take_snapshot_(), history_);
  }

 private:
  TakeSnapshot take_snapshot_;
  mutable std::mutex mutex_;
  mutable History history_;
};

class HttpExporter : public Exporter {
 public:
  HttpExporter(const std::string& address, const TakeSnapshot& take_snapshot)
      : collector_(std::make_shared<SnapshotCollector>(take_snapshot)),
        exposer_(std::vector<std::string>{"listening_ports", address, "num_threads", "2",
                                          "request_timeout_ms", "2000"}) {
    exposer_.RegisterCollectable(collector_);
  }

 private:
  std::shared_ptr<SnapshotCollector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

Result<std::unique_ptr<Exporter>> serve(const std::string& address,
                                        const TakeSnapshot& take_snapshot) {
  try {
    return std::make_unique<HttpExporter>(address, take_snapshot);
  } catch (const std::runtime_error&) {
    // The exception does not say which it was.
    return fail(Code::system, "cannot serve metrics on ", printable(address),
                ": the port is taken or privileged, the address is not this machine's, or the "
                "service's sandbox forbids the network");
  }
}

}  // namespace tensorheap::metrics
