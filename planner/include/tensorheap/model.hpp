#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorheap/layout.hpp"
#include "tensorheap/planner.hpp"

/// From model files to requests, and from plans back to files. Files are passed as their bytes.
namespace tensorheap::planner {

inline constexpr std::size_t max_operator_runs = 1'000'000;
inline constexpr std::size_t max_subgraph_depth = 32;
/// What TFLite Micro aligns every tensor to, and rounds its size up to.
inline constexpr std::uint64_t default_alignment = 16;

enum class TensorKind {
  activation,  ///< Has a lifetime. Only these are planned.
  variable,    ///< Keeps its value from one run to the next.
  constant,    ///< Lies in the model file, or follows from what does.
  empty,       ///< Has no bytes.
  unsized,     ///< Only a run can tell its size.
};

struct ModelTensor {
  /// Unique: "t3" is tensor 3 of a .tflite's first subgraph, and "s1.t3" of its second. In an ONNX
  /// model it is the name.
  std::string id;
  std::string name;
  TensorKind kind = TensorKind::activation;
  /// A Tensor, or a Blob where DType or `max_rank` cannot describe it.
  Layout layout;
  /// An activation is live from operator `lower` up to, but not including, operator `upper`.
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  /// The input that dies as this tensor is made, and whose memory it can safely take over.
  std::optional<std::size_t> can_replace;
  /// Where the file's own OfflineMemoryAllocation puts it.
  std::optional<std::uint64_t> embedded_offset;
};

struct Operator {
  /// "CONV_2D", "Conv". Empty for the one step that a subgraph without operators takes.
  std::string type;
  std::size_t subgraph = 0;
  /// Within its subgraph.
  std::size_t index = 0;
  /// The scratch buffers that TFLite Micro's reference kernel asks for, as far as they are known.
  std::vector<std::uint64_t> scratch_bytes;
};

struct Model {
  /// In the file's order, subgraph after subgraph.
  std::vector<ModelTensor> tensors;
  /// Indices into `tensors`.
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  /// Time is an index into this. The operators of a subgraph follow the one that calls it.
  std::vector<Operator> operators;
  /// The size of the file's own plan, if it has one.
  std::optional<std::uint64_t> embedded_bytes;
  /// That plan is not ours to change: it overlaps live tensors, or an NPU's commands rely on it.
  bool embedded_is_binding = false;
  std::vector<std::string> warnings;
  /// A run needs memory that no plan of this covers. The warnings say what.
  bool incomplete = false;
  /// Of tensors that are computed from constants alone. A runtime works them out once, ahead.
  std::uint64_t folded_bytes = 0;
};

/// Verifies and reads a .tflite file.
[[nodiscard]] Result<Model> read_tflite(std::string_view file);
[[nodiscard]] bool is_tflite(std::string_view file);

struct RequestOptions {
  /// Sizes are rounded up to it, too.
  std::uint64_t alignment = default_alignment;
  /// Gives a tensor and the one that it `can_replace` one buffer.
  bool in_place = false;
};

struct ModelRequests {
  /// Each is named by the id of the first tensor in it.
  std::vector<Request> requests;
  /// For each tensor of the model, its request. Only activations have one.
  std::vector<std::optional<std::size_t>> request_of;
};

[[nodiscard]] ModelRequests requests_of(const Model& model, const RequestOptions& options = {});

struct ModelPlan {
  ModelRequests buffers;
  /// Its `greedy_bytes` is what TFLite Micro would need, which never works in place.
  Plan plan;
  /// What TFLite Micro needs once it has added the operators' scratch buffers, with this plan and
  /// without it. An offline plan cannot place those, so the first can be the larger.
  std::uint64_t planned_with_scratch = 0;
  std::uint64_t greedy_with_scratch = 0;
};

/// Plans the model's activations, leaving room for known scratch buffers where that costs nothing.
/// If working in place does not beat greedy, no tensors share a buffer. The plan of an incomplete
/// model is never `optimal`.
[[nodiscard]] Result<ModelPlan> plan_model(const Model& model, const RequestOptions& requests = {},
                                           const Options& options = {});

/// A copy of the .tflite `file` with `plan` as its OfflineMemoryAllocation, in place of any that
/// it had. The plan is checked again first.
[[nodiscard]] Result<std::string> write_tflite(std::string_view file, const ModelRequests& requests,
                                               const Plan& plan);

struct CsvFile {
  std::vector<Request> requests;
  std::vector<std::string> warnings;
};

/// Reads minimalloc's format: id,lower,upper,size and optionally alignment,offset,gaps.
[[nodiscard]] Result<CsvFile> read_csv(std::string_view file);
/// The same format, with the plan in the `offset` column.
[[nodiscard]] std::string write_csv(std::span<const Request> requests, const Plan& plan);

}  // namespace tensorheap::planner
