#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "metrics/exporter.hpp"

namespace tensorheap::metrics {

/// Clients choose their own names, and a server keeps every series that it has ever seen. So only
/// so many values of each label are ever let out.
class LabelBudget {
 public:
  [[nodiscard]] bool admit(const std::string& label, const std::string& value);

 private:
  std::map<std::string, std::set<std::string>> admitted_;
};

[[nodiscard]] std::vector<prometheus::MetricFamily> families_of(const Snapshot& snapshot,
                                                                LabelBudget& budget);

}  // namespace tensorheap::metrics
