#include "value.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "layout/checked.hpp"

namespace tensorheap::planner {
namespace {

using Proto = onnx::TensorProto;

template <typename T, typename Field>
std::optional<Numbers> decode(const Proto& stored, const Field& field, std::size_t count) {
  if (static_cast<std::size_t>(field.size()) == count) return Numbers(field.begin(), field.end());
  if (stored.raw_data().size() != count * sizeof(T)) return std::nullopt;
  std::vector<T> elements(count);
  if (count > 0) std::memcpy(elements.data(), stored.raw_data().data(), count * sizeof(T));
  return Numbers(elements.begin(), elements.end());
}

/// Shapes beyond this rank count as unknown, which bounds the work for each node.
constexpr int highest_rank = 32;

}  // namespace

std::uint64_t element_count(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::int64_t length : shape) count = saturating_multiply(count, length);
  return count;
}

std::int64_t to_integer(double number) {
  return std::isnan(number) ? 0 : static_cast<std::int64_t>(std::clamp(number, -0x1p61, 0x1p61));
}

DType dtype_of(int type) {
  switch (type) {
    case Proto::FLOAT16:
      return DType::float16;
    case Proto::BFLOAT16:
      return DType::bfloat16;
    case Proto::FLOAT:
      return DType::float32;
    case Proto::DOUBLE:
      return DType::float64;
    case Proto::INT8:
      return DType::int8;
    case Proto::INT16:
      return DType::int16;
    case Proto::INT32:
      return DType::int32;
    case Proto::INT64:
      return DType::int64;
    case Proto::UINT8:
      return DType::uint8;
    case Proto::UINT16:
      return DType::uint16;
    case Proto::UINT32:
      return DType::uint32;
    case Proto::UINT64:
      return DType::uint64;
    case Proto::BOOL:
      return DType::boolean;
    case Proto::COMPLEX64:
      return DType::complex64;
    case Proto::COMPLEX128:
      return DType::complex128;
    default:
      return DType{};
  }
}

int narrow_bits(int type) {
  // By number, from 17, since libonnx may be older than they are: four 8-bit floats, uint4, int4,
  // float4, float8e8m0, uint2 and int2.
  constexpr std::array bits = {8, 8, 8, 8, 4, 4, 4, 8, 2, 2};
  const std::int64_t index = std::int64_t{type} - Proto::BFLOAT16 - 1;
  return index >= 0 && index < std::ssize(bits) ? bits.at(index) : 0;
}

Value value_of(const onnx::TypeProto& type, const Dimensions& dimensions) {
  const auto& tensor = type.tensor_type();
  Value value{.type = tensor.elem_type()};
  if (!tensor.has_shape() || tensor.shape().dim_size() > highest_rank) return value;
  Shape shape;
  for (const auto& dim : tensor.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.push_back(dim.dim_value());
    } else if (const auto bound = dimensions.find(dim.dim_param()); bound != dimensions.end()) {
      shape.push_back(bound->second);
    } else {
      return value;
    }
  }
  value.shape = std::move(shape);
  return value;
}

Value value_of(const Proto& stored) {
  Value value{.type = stored.data_type(), .stored = &stored};
  if (stored.dims_size() > highest_rank ||
      std::ranges::any_of(stored.dims(), [](std::int64_t length) { return length < 0; })) {
    return value;
  }
  value.shape.emplace(stored.dims().begin(), stored.dims().end());
  value.numbers = numbers_of(stored, most_folded_elements);
  return value;
}

std::optional<Numbers> numbers_of(const Proto& stored, std::size_t limit) {
  const std::uint64_t count = element_count({stored.dims().begin(), stored.dims().end()});
  if (count > limit) return std::nullopt;
  switch (stored.data_type()) {
    case Proto::FLOAT:
      return decode<float>(stored, stored.float_data(), count);
    case Proto::DOUBLE:
      return decode<double>(stored, stored.double_data(), count);
    case Proto::INT64:
      return decode<std::int64_t>(stored, stored.int64_data(), count);
    case Proto::INT32:
      return decode<std::int32_t>(stored, stored.int32_data(), count);
    case Proto::INT16:
      return decode<std::int16_t>(stored, stored.int32_data(), count);
    case Proto::UINT16:
      return decode<std::uint16_t>(stored, stored.int32_data(), count);
    case Proto::INT8:
      return decode<std::int8_t>(stored, stored.int32_data(), count);
    case Proto::UINT8:
    case Proto::BOOL:
      return decode<std::uint8_t>(stored, stored.int32_data(), count);
    default:
      return std::nullopt;
  }
}

onnx::TypeProto type_proto(const Value& value) {
  onnx::TypeProto type;
  type.mutable_tensor_type()->set_elem_type(value.type);
  auto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const std::int64_t length : *value.shape) shape.add_dim()->set_dim_value(length);
  return type;
}

Proto tensor_proto(const Value& value) {
  Proto stored;
  stored.set_data_type(value.type);
  for (const std::int64_t length : *value.shape) stored.add_dims(length);
  for (const double number : *value.numbers) {
    switch (value.type) {
      case Proto::FLOAT:
        stored.add_float_data(static_cast<float>(number));
        break;
      case Proto::DOUBLE:
        stored.add_double_data(number);
        break;
      case Proto::INT64:
        stored.add_int64_data(to_integer(number));
        break;
      default:
        stored.add_int32_data(static_cast<std::int32_t>(to_integer(number)));
    }
  }
  return stored;
}

const onnx::AttributeProto* attribute(const onnx::NodeProto& node, std::string_view name) {
  for (const auto& candidate : node.attribute()) {
    if (candidate.name() == name) return &candidate;
  }
  return nullptr;
}

std::int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name,
                               std::int64_t otherwise) {
  const auto* found = attribute(node, name);
  return found != nullptr ? found->i() : otherwise;
}

bool is_standard(const onnx::NodeProto& node) {
  return node.domain().empty() || node.domain() == "ai.onnx";
}

bool is_among(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    const std::string_view next = words.substr(0, words.find(' '));
    if (next == word) return true;
    words.remove_prefix(std::min(next.size() + 1, words.size()));
  }
  return false;
}

}  // namespace tensorheap::planner
