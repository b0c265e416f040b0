#include <algorithm>
#include <cstring>

#include "error/fail.hpp"
#include "formats/tflite_file.hpp"
#include "formats/tflite_operators.hpp"
#include "layout/checked.hpp"
#include "model/graph.hpp"

namespace tensorheap::planner {
namespace {

using tflite::TensorType;

/// Either a DType, or the size of a type that has none, or neither if its size is not fixed.
struct ElementType {
  DType dtype{};
  std::size_t size = 0;
};

ElementType element_type(TensorType type) {
  switch (type) {
    case TensorType::FLOAT16:
      return {DType::float16};
    case TensorType::BFLOAT16:
      return {DType::bfloat16};
    case TensorType::FLOAT32:
      return {DType::float32};
    case TensorType::FLOAT64:
      return {DType::float64};
    case TensorType::INT8:
      return {DType::int8};
    case TensorType::INT16:
      return {DType::int16};
    case TensorType::INT32:
      return {DType::int32};
    case TensorType::INT64:
      return {DType::int64};
    case TensorType::UINT8:
      return {DType::uint8};
    case TensorType::UINT16:
      return {DType::uint16};
    case TensorType::UINT32:
      return {DType::uint32};
    case TensorType::UINT64:
      return {DType::uint64};
    case TensorType::BOOL:
      return {DType::boolean};
    case TensorType::COMPLEX64:
      return {DType::complex64};
    case TensorType::COMPLEX128:
      return {DType::complex128};
    case TensorType::RESOURCE:
      return {.size = 4};
    // TFLite Micro sets aside a whole byte for each element of a narrow type.
    case TensorType::INT2:
    case TensorType::INT4:
    case TensorType::UINT4:
    case TensorType::FLOAT8_E4M3FN:
    case TensorType::FLOAT8_E5M2:
      return {.size = 1};
    default:
      return {};
  }
}

/// Converters do not always align 64-bit and byte vectors.
template <typename T>
T unaligned_element(const std::uint8_t* data, std::size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return flatbuffers::EndianScalar(value);
}

Quantization quantization_of(const tflite::Quantization& stored, std::size_t rank) {
  const auto& scales = or_empty(stored.scale());
  const auto& zero_points = or_empty(stored.zero_point());
  Quantization result{.scales = {scales.begin(), scales.end()}};
  if (result.scales.empty()) return result;
  for (std::size_t index = 0; index < zero_points.size(); ++index) {
    result.zero_points.push_back(unaligned_element<std::int64_t>(zero_points.Data(), index));
  }
  if (zero_points.size() == 1) result.zero_points.resize(scales.size(), result.zero_points[0]);
  // A depthwise bias often carries the axis of its weights.
  if (scales.size() > 1 && rank > 1) result.axis = stored.quantized_dimension();
  return result;
}

class TfliteReader {
 public:
  TfliteReader(const tflite::Model& root, std::size_t file_size)
      : root_(root), elements_left_(8 * file_size) {}

  Result<Model> read() {
    std::vector<Graph> graphs;
    for (const tflite::Subgraph* subgraph : *root_.subgraphs()) {
      TH_ASSIGN(Graph graph, read_subgraph(*subgraph, graphs.size()));
      graphs.push_back(std::move(graph));
    }
    TH_TRY(trace_lifetimes(graphs, model_));
    TH_TRY(read_embedded_plan());
    warn(unsized_, "no size is known before a run for ", ", which the plan leaves out");
    warn(placeholders_, "the file holds only a placeholder shape for ",
         ": a run may need more than was planned");
    model_.incomplete = !unsized_.empty() || !placeholders_.empty();
    return std::move(model_);
  }

 private:
  /// Many tables can point at one long vector, so a small file could ask for any amount of memory.
  Result<> count_elements(std::size_t count) {
    if (count > elements_left_ || model_.tensors.size() > max_requests) {
      return fail(Code::too_large, "the model has more than ", max_requests,
                  " tensors, or describes far more than a file of its size can hold");
    }
    elements_left_ -= count;
    return {};
  }

  Result<Graph> read_subgraph(const tflite::Subgraph& subgraph, std::size_t number) {
    subgraph_ = number;
    first_tensor_ = model_.tensors.size();
    for (const tflite::Tensor* tensor : or_empty(subgraph.tensors())) TH_TRY(read_tensor(*tensor));
    Graph graph;
    TH_TRY(add_tensors(subgraph.inputs(), graph.inputs));
    TH_TRY(add_tensors(subgraph.outputs(), graph.outputs));
    for (const tflite::Operator* op : or_empty(subgraph.operators())) {
      TH_ASSIGN(Node node, read_operator(*op, graph.nodes.size()));
      graph.nodes.push_back(std::move(node));
    }
    return graph;
  }

  Result<> read_tensor(const tflite::Tensor& stored) {
    const auto& shape = or_empty(stored.shape());
    const auto* quantization = stored.quantization();
    TH_TRY(count_elements(1 + shape.size() + or_empty(stored.name()).size() +
                          or_empty(stored.shape_signature()).size()));
    const std::size_t index = model_.tensors.size();
    ModelTensor& tensor = model_.tensors.emplace_back();
    tensor.id =
        concat(subgraph_ == 0 ? "" : concat('s', subgraph_, '.'), 't', index - first_tensor_);
    tensor.name = or_empty(stored.name());
    TH_ASSIGN(tensor.kind, kind_of(stored, tensor));

    const auto [dtype, type_size] = element_type(stored.type());
    if ((dtype == DType{} && type_size == 0) ||
        std::any_of(shape.begin(), shape.end(), [](int length) { return length < 0; })) {
      if (tensor.kind == TensorKind::constant) return {};
      tensor.kind = TensorKind::unsized;
      unsized_.push_back(index);
      return {};
    }
    Tensor description{.shape = {shape.begin(), shape.end()}, .dtype = dtype};
    if (quantization != nullptr) {
      TH_TRY(count_elements(or_empty(quantization->scale()).size() +
                            or_empty(quantization->zero_point()).size()));
      description.quantization = quantization_of(*quantization, shape.size());
    }
    TH_TRY(set_layout(tensor, std::move(description), type_size, model_.warnings));

    // An unknown batch size is harmless: the shape says 1, and that is what runs.
    const auto& signature = or_empty(stored.shape_signature());
    if (tensor.kind == TensorKind::activation && signature.size() > 1 &&
        std::any_of(signature.begin() + 1, signature.end(),
                    [](int length) { return length < 0; })) {
      placeholders_.push_back(index);
    }
    return {};
  }

  Result<TensorKind> kind_of(const tflite::Tensor& stored, const ModelTensor& tensor) const {
    const auto& buffers = or_empty(root_.buffers());
    if (stored.buffer() != 0 && stored.buffer() >= buffers.size()) {
      return fail(Code::bad_file, "tensor ", describe(tensor), " names buffer ", stored.buffer(),
                  ", but the model has ", buffers.size());
    }
    if (stored.is_variable()) return TensorKind::variable;
    if (stored.external_buffer() != 0) return TensorKind::constant;
    if (buffers.size() == 0) return TensorKind::activation;
    const tflite::Buffer& buffer = *buffers[stored.buffer()];
    const bool has_data = or_empty(buffer.data()).size() > 0 || is_file_offset(buffer.offset());
    return has_data ? TensorKind::constant : TensorKind::activation;
  }

  Result<> add_tensors(const flatbuffers::Vector<std::int32_t>* stored,
                       std::vector<std::size_t>& tensors) {
    constexpr std::int32_t omitted = -1;
    TH_TRY(count_elements(1 + or_empty(stored).size()));
    const std::size_t count = model_.tensors.size() - first_tensor_;
    for (const std::int32_t index : or_empty(stored)) {
      if (index == omitted) continue;
      if (static_cast<std::size_t>(index) >= count) {
        return fail(Code::bad_file, "subgraph ", subgraph_, " uses tensor ", index,
                    ", but has only ", count);
      }
      tensors.push_back(first_tensor_ + index);
    }
    return {};
  }

  Result<Node> read_operator(const tflite::Operator& op, std::size_t index) {
    const auto& codes = or_empty(root_.operator_codes());
    const auto invalid = [&](const auto&... parts) {
      return fail(Code::bad_file, "operator ", index, " of subgraph ", subgraph_, parts...);
    };
    if (op.opcode_index() >= codes.size()) {
      return invalid(" has operator code ", op.opcode_index(), ", but the model lists ",
                     codes.size());
    }
    const tflite::OperatorCode& code = *codes[op.opcode_index()];
    Node node{.type = operator_name(code), .index = index, .reuse = operator_reuse(code)};
    TH_TRY(add_tensors(op.inputs(), node.inputs));
    TH_TRY(add_tensors(op.outputs(), node.outputs));
    if (code.custom_code() != nullptr) note_shapeless(node.outputs);
    TH_TRY(add_tensors(op.intermediates(), node.outputs));
    for (const std::int32_t callee : called_subgraphs(op)) {
      if (static_cast<std::size_t>(callee) >= root_.subgraphs()->size()) {
        return invalid(" calls subgraph ", callee, ", but the model has ",
                       root_.subgraphs()->size());
      }
      node.calls.push_back(callee);
    }
    TH_TRY(count_elements(node.calls.size()));
    node.scratch_bytes = kernel_scratch(node, model_);
    // TFLite Micro points a variable's handle at the kernel's own data.
    if (node.type == "VAR_HANDLE") {
      for (const std::size_t handle : node.outputs)
        model_.tensors[handle].kind = TensorKind::constant;
    }
    has_npu_commands_ |= node.type == "ethos-u";
    return node;
  }

  /// Converters cannot infer the shapes that a custom operator makes, and leave them empty.
  void note_shapeless(const std::vector<std::size_t>& outputs) {
    for (const std::size_t index : outputs) {
      const auto* tensor = std::get_if<Tensor>(&model_.tensors[index].layout);
      if (tensor != nullptr && tensor->shape.empty() && tensor->dtype == DType::float32) {
        placeholders_.push_back(index);
      }
    }
  }

  Result<> read_embedded_plan() {
    const tflite::Metadata* entry = nullptr;
    for (const tflite::Metadata* candidate : or_empty(root_.metadata())) {
      if (or_empty(candidate->name()) == offline_plan_name) entry = candidate;
    }
    if (entry == nullptr) return {};
    const auto& buffers = or_empty(root_.buffers());
    const std::size_t count = model_.tensors.size();
    const auto& data =
        or_empty(entry->buffer() < buffers.size() ? buffers[entry->buffer()]->data() : nullptr);
    if (data.size() / 4 < offline_plan_header_words + count ||
        unaligned_element<std::uint32_t>(data.Data(), 2) != count) {
      model_.warnings.push_back(concat("the model's ", offline_plan_name, " does not cover its ",
                                       count, " tensors, and is ignored"));
      return {};
    }
    model_.embedded_bytes = 0;
    for (std::size_t index = 0; index < count; ++index) {
      ModelTensor& tensor = model_.tensors[index];
      const auto offset =
          unaligned_element<std::int32_t>(data.Data(), offline_plan_header_words + index);
      if (offset < 0 || tensor.kind != TensorKind::activation) continue;
      tensor.embedded_offset = offset;
      model_.embedded_bytes = std::max(
          *model_.embedded_bytes, offset + round_up(byte_size(tensor.layout), default_alignment));
    }
    model_.embedded_is_binding = has_npu_commands_ || embedded_plan_overlaps();
    return {};
  }

  [[nodiscard]] bool embedded_plan_overlaps() const {
    std::vector<Request> requests;
    std::vector<std::uint64_t> offsets;
    for (const ModelTensor& tensor : model_.tensors) {
      if (!tensor.embedded_offset) continue;
      requests.push_back({tensor.id, tensor.lower, tensor.upper, byte_size(tensor.layout)});
      offsets.push_back(*tensor.embedded_offset);
    }
    return !check(requests, offsets, overflowed);
  }

  void warn(const std::vector<std::size_t>& tensors, std::string_view before,
            std::string_view after) {
    if (tensors.empty()) return;
    model_.warnings.push_back(concat(before, list_tensors(model_, tensors), after));
  }

  const tflite::Model& root_;
  std::size_t elements_left_;
  Model model_;
  std::size_t subgraph_ = 0;
  std::size_t first_tensor_ = 0;
  std::vector<std::size_t> unsized_;
  std::vector<std::size_t> placeholders_;
  bool has_npu_commands_ = false;
};

}  // namespace

Result<Model> read_tflite(std::string_view file) {
  std::string aligned;
  if (reinterpret_cast<std::uintptr_t>(file.data()) % alignof(std::uint64_t) != 0) {
    file = aligned.assign(file);
  }
  TH_ASSIGN(const tflite::Model* root, verify_tflite(file));
  return TfliteReader(*root, file.size()).read();
}

}  // namespace tensorheap::planner
