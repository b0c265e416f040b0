// What `tensorheap plan` has worked out, and the ways to show it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorheap/model.hpp"

namespace tensorheap::cli {

enum class PlanFormat { csv, tflite, onnx };

struct Planned {
  std::string path;
  PlanFormat format = PlanFormat::csv;
  /// Empty for a CSV file.
  planner::Model model;
  planner::ModelRequests buffers;
  /// For each buffer, the model's tensors in it.
  std::vector<std::vector<const planner::ModelTensor*>> tensors;
  /// Its `greedy_bytes` is always without --in-place, as TFLite Micro would plan.
  planner::Plan plan;
  std::uint64_t planned_with_scratch = 0;
  std::uint64_t greedy_with_scratch = 0;
  std::vector<std::string> warnings;
  /// What became of -o.
  std::string output_note;
  bool plan_written = false;

  /// Null for a CSV file.
  [[nodiscard]] const planner::Operator* peak_operator() const;
  /// The buffers that are live at the peak, the largest first.
  [[nodiscard]] std::vector<std::size_t> peak_buffers() const;
  /// The layout and the name of a buffer's first tensor, and the ids of its others.
  [[nodiscard]] std::string contents(std::size_t buffer) const;
};

[[nodiscard]] std::string plan_text(const Planned& planned);
[[nodiscard]] std::string plan_json(const Planned& planned);
[[nodiscard]] std::string plan_svg(const Planned& planned);

}  // namespace tensorheap::cli
