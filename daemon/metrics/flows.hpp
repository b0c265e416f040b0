#pragma once

#include "metrics/exporter.hpp"
#include "metrics/samples.hpp"

namespace tensorheap::metrics {

/// Streams, groups, patterns and services. What nobody uses has no series.
void add_flows(const Snapshot& snapshot, LabelBudget& budget, Samples& out);

}  // namespace tensorheap::metrics
