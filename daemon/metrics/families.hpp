#pragma once

#include <prometheus/metric_family.h>

#include <vector>

#include "metrics/exporter.hpp"
#include "metrics/samples.hpp"

namespace tensorheap::metrics {

/// What one scrape leaves for the next.
struct History {
  LabelBudget labels;
  RunningSums sums;
};

[[nodiscard]] std::vector<prometheus::MetricFamily> families_of(const Snapshot& snapshot,
                                                                History& history);

}  // namespace tensorheap::metrics
