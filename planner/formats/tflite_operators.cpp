#include "formats/tflite_operators.hpp"

#include <algorithm>
#include <ranges>

#include "layout/checked.hpp"
#include "text/text.hpp"

namespace tensorheap::planner {
namespace {

using tflite::Builtin;

/// Older files set only the short field, and newer ones cap it at 127.
Builtin builtin_of(const tflite::OperatorCode& code) {
  return std::max(code.code(), static_cast<Builtin>(code.short_code()));
}

}  // namespace

std::string operator_name(const tflite::OperatorCode& code) {
  constexpr std::size_t longest_name = 128;
  const Builtin builtin = builtin_of(code);
  if (builtin == Builtin::CUSTOM && code.custom_code() != nullptr) {
    return std::string(or_empty(code.custom_code()).substr(0, longest_name));
  }
  const std::string name = tflite::EnumNameBuiltin(builtin);
  return name.empty() ? concat("builtin ", static_cast<int>(builtin)) : name;
}

Reuse operator_reuse(const tflite::OperatorCode& code) {
  using enum Builtin;
  constexpr Builtin reshapes[] = {RESHAPE, SQUEEZE, EXPAND_DIMS};
  constexpr Builtin elementwise[] = {
      ADD,    SUB,   MUL, DIV,        MAXIMUM,  MINIMUM, SQUARED_DIFFERENCE,
      PRELU,  ABS,   NEG, EXP,        LOG,      SQRT,    RSQRT,
      SQUARE, SIN,   COS, FLOOR,      CEIL,     ROUND,   QUANTIZE,
      RELU,   RELU6, ELU, LEAKY_RELU, LOGISTIC, TANH,    HARD_SWISH};
  const Builtin builtin = builtin_of(code);
  if (std::ranges::count(reshapes, builtin) != 0) return Reuse::reshape;
  return std::ranges::count(elementwise, builtin) != 0 ? Reuse::elementwise : Reuse::none;
}

std::vector<std::int32_t> called_subgraphs(const tflite::Operator& op) {
  if (const auto* call = op.options_as_Call()) return {call->subgraph()};
  if (const auto* call = op.options_as_CallOnce()) return {call->subgraph()};
  if (const auto* call = op.options_as_If()) return {call->first(), call->second()};
  if (const auto* call = op.options_as_While()) return {call->first(), call->second()};
  if (const auto* call = op.stablehlo_options_as_While()) return {call->first(), call->second()};
  if (const auto* call = op.stablehlo_options_as_Composite()) return {call->subgraph()};
  if (const auto* call = op.stablehlo_options_as_Reduce()) return {call->subgraph()};
  if (const auto* call = op.stablehlo_options_as_ReduceWindow()) return {call->subgraph()};
  if (const auto* call = op.stablehlo_options_as_Scatter()) return {call->subgraph()};
  if (const auto* call = op.stablehlo_options_as_Sort()) return {call->subgraph()};
  if (const auto* call = op.stablehlo_options_as_Case()) {
    return {or_empty(call->subgraphs()).begin(), or_empty(call->subgraphs()).end()};
  }
  return {};
}

std::vector<std::uint64_t> kernel_scratch(const Node& node, const Model& model) {
  if (node.inputs.empty() || node.outputs.empty()) return {};
  const auto* output = std::get_if<Tensor>(&model.tensors[node.outputs[0]].layout);
  if (output == nullptr || output->shape.empty() || byte_size(*output) == 0) return {};
  const std::uint64_t element = element_size(output->dtype);
  const std::uint64_t elements = byte_size(*output) / element;
  const bool is_quantized = output->dtype == DType::int8 || output->dtype == DType::int16;

  // The padded input. The output has two elements more.
  if (node.type == "SignalRfft" && output->shape.back() > 2) {
    return {(output->shape.back() - 2) * element};
  }
  // An accumulator for each element of the output.
  if (is_quantized && node.type == "TRANSPOSE_CONV") return {elements * 4 * element};
  if (node.type == "MEAN" || node.type == "SUM") {
    // A position and the axes, each counted as for a tensor of rank 4.
    constexpr std::uint64_t indices = 16;
    return is_quantized ? std::vector{elements * 4, indices, indices}
                        : std::vector{indices, indices};
  }
  if (node.type == "UNIDIRECTIONAL_SEQUENCE_LSTM") {
    // One for each gate, of the size of the cell state, which is the last variable.
    for (const std::size_t input : node.inputs | std::views::reverse) {
      const ModelTensor& state = model.tensors[input];
      if (state.kind == TensorKind::variable) return std::vector(4, byte_size(state.layout));
    }
  }
  if (node.type == "SVDF" && node.inputs.size() > 1) {
    const auto* weights = std::get_if<Tensor>(&model.tensors[node.inputs[1]].layout);
    if (weights == nullptr || weights->shape.empty()) return {};
    const std::uint64_t filtered =
        std::min(saturating_multiply(output->shape[0], weights->shape[0] * 4), max_buffer_size);
    return is_quantized ? std::vector{filtered, elements * 4} : std::vector{filtered};
  }
  return {};
}

}  // namespace tensorheap::planner
