#pragma once

#include "inspect/reports.hpp"
#include "metrics/exporter.hpp"
#include "rpc/server.hpp"
#include "service/service.hpp"

namespace tensorheap::daemon {

/// tensorheap.v1.Inspector.
class Inspector {
 public:
  /// `service` is borrowed.
  Inspector(Service& service, std::string config_file);

  [[nodiscard]] std::vector<Method> methods();

  /// Starts, moves or (if `address` is empty) stops the Prometheus endpoint, and logs a failure.
  /// Not within a Turn: it waits for a scrape under way, which may be waiting for one.
  void serve_metrics(const std::string& address);

  // These need a Turn.

  [[nodiscard]] v1::Status status(const Viewer& viewer) const;
  /// Why the configuration file is not the one in force; empty if it is.
  void set_config_error(std::string message) { config_error_ = std::move(message); }

 private:
  struct Watcher {
    state::Credentials who;
    std::weak_ptr<StreamWriter> writer;
  };
  [[nodiscard]] metrics::Snapshot snapshot();
  void add_watcher(const state::Credentials& who, const std::shared_ptr<StreamWriter>& writer);
  void tell_watchers(const v1::Event& event);

  Service& service_;
  std::string config_file_;
  std::string config_error_;
  std::int64_t started_ns_;
  std::vector<Watcher> watchers_;
  std::string metrics_address_;
  std::unique_ptr<metrics::Exporter> exporter_;
};

}  // namespace tensorheap::daemon
