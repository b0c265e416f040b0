#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <onnx/onnx_pb.h>

#include "planner/onnx.hpp"

namespace tensorheap::planner {

using Shape = std::vector<std::int64_t>;
using Numbers = std::vector<double>;

/// Shapes, axes and scales are this small. Anything larger is not worked out ahead of a run.
inline constexpr std::size_t most_folded_elements = 256;

/// What is known of a tensor before the model runs.
struct Value {
  /// An onnx::TensorProto::DataType.
  int type = 0;
  /// Only if every length is known.
  std::optional<Shape> shape;
  /// Its elements in row-major order, if it is a small constant.
  std::optional<Numbers> numbers;
  /// Where a constant of any size is stored.
  const onnx::TensorProto* stored = nullptr;
  /// It is computed from constants alone, though its elements are not known here.
  bool folded = false;

  [[nodiscard]] bool is_constant() const { return numbers || stored != nullptr || folded; }
};

/// A node's inputs. One that is left out is null.
using Arguments = std::vector<const Value*>;

/// Saturates.
[[nodiscard]] std::uint64_t element_count(const Shape& shape);
/// Saturates well within 64 bits, so that results can be added.
[[nodiscard]] std::int64_t to_integer(double number);

/// DType{} for a type that has none.
[[nodiscard]] DType dtype_of(int type);

/// For the 8-bit floats and narrower types, which are packed; 0 for others.
[[nodiscard]] int narrow_bits(int type);

[[nodiscard]] Value value_of(const onnx::TypeProto& type, const Dimensions& dimensions);
[[nodiscard]] Value value_of(const onnx::TensorProto& stored);
/// Nothing if there are more than `limit`, or they are not in the file or of a plain type.
[[nodiscard]] std::optional<Numbers> numbers_of(const onnx::TensorProto& stored, std::size_t limit);

/// These need a shape, and the second needs numbers too.
[[nodiscard]] onnx::TypeProto type_proto(const Value& value);
[[nodiscard]] onnx::TensorProto tensor_proto(const Value& value);

[[nodiscard]] const onnx::AttributeProto* attribute(const onnx::NodeProto& node,
                                                    std::string_view name);
[[nodiscard]] std::int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name,
                                             std::int64_t otherwise);
[[nodiscard]] bool is_standard(const onnx::NodeProto& node);
/// Whether `word` is one of the space-separated `words`.
[[nodiscard]] bool is_among(std::string_view word, std::string_view words);

}  // namespace tensorheap::planner
