#include "fold.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

namespace tensorheap::planner {
namespace {

using Folded = std::optional<Numbers>;
using Element = std::optional<double>;
/// A position in a tensor.
using Index = Shape;

/// Calls `element` for each position of `shape`. Nothing if any call gives nothing.
Folded generate(const Shape& shape, const std::function<Element(Index)>& element) {
  Numbers numbers;
  Index index(shape.size());
  for (std::uint64_t left = element_count(shape); left > 0; --left) {
    const Element next = element(index);
    if (!next) return std::nullopt;
    numbers.push_back(*next);
    for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
  return numbers;
}

Element element_at(const Value& value, const Index& index) {
  const Shape& shape = *value.shape;
  if (index.size() != shape.size() || value.numbers->empty()) return std::nullopt;
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return std::nullopt;
    flat = flat * shape[axis] + index[axis];
  }
  return (*value.numbers)[flat];
}

Element broadcast_at(const Value& value, Index index) {
  const Shape& shape = *value.shape;
  if (index.size() < shape.size()) return std::nullopt;
  index.erase(index.begin(), index.end() - std::ssize(shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = 0;
  }
  return element_at(value, index);
}

/// A position that may count from the end, kept within [0, length].
std::int64_t from_start(std::int64_t position, std::int64_t length) {
  return std::clamp<std::int64_t>(position < 0 ? position + length : position, 0, length);
}

Folded fold_shape(const onnx::NodeProto& node, const Shape& shape) {
  if (node.op_type() == "Size") return Numbers{static_cast<double>(element_count(shape))};
  const std::int64_t rank = std::ssize(shape);
  const std::int64_t start = from_start(integer_attribute(node, "start", 0), rank);
  const std::int64_t end = from_start(integer_attribute(node, "end", rank), rank);
  return Numbers(shape.begin() + start, shape.begin() + std::max(start, end));
}

Folded fold_elementwise(const std::string& type, const Arguments& arguments, const Shape& shape) {
  using In = const Numbers&;
  struct Rule {
    std::size_t arity;
    double (*apply)(In);
  };
  static const std::map<std::string, Rule> rules{
      {"Neg", {1, [](In x) { return -x[0]; }}},
      {"Abs", {1, [](In x) { return std::abs(x[0]); }}},
      {"Floor", {1, [](In x) { return std::floor(x[0]); }}},
      {"Ceil", {1, [](In x) { return std::ceil(x[0]); }}},
      {"Sqrt", {1, [](In x) { return std::sqrt(x[0]); }}},
      {"Not", {1, [](In x) -> double { return x[0] == 0; }}},
      {"Add", {2, [](In x) { return x[0] + x[1]; }}},
      {"Sub", {2, [](In x) { return x[0] - x[1]; }}},
      {"Mul", {2, [](In x) { return x[0] * x[1]; }}},
      {"Div", {2, [](In x) { return x[0] / x[1]; }}},
      {"Mod", {2, [](In x) { return x[0] - x[1] * std::floor(x[0] / x[1]); }}},
      {"Min", {2, [](In x) { return std::min(x[0], x[1]); }}},
      {"Max", {2, [](In x) { return std::max(x[0], x[1]); }}},
      {"Equal", {2, [](In x) -> double { return x[0] == x[1]; }}},
      {"Less", {2, [](In x) -> double { return x[0] < x[1]; }}},
      {"Greater", {2, [](In x) -> double { return x[0] > x[1]; }}},
      {"And", {2, [](In x) -> double { return x[0] != 0 && x[1] != 0; }}},
      {"Or", {2, [](In x) -> double { return x[0] != 0 || x[1] != 0; }}},
      {"Where", {3, [](In x) { return x[0] != 0 ? x[1] : x[2]; }}}};
  const auto rule = rules.find(type);
  if (rule == rules.end() || rule->second.arity != arguments.size()) return std::nullopt;
  return generate(shape, [&](const Index& index) -> Element {
    Numbers operands;
    for (const Value* argument : arguments) {
      const Element operand = argument != nullptr ? broadcast_at(*argument, index) : std::nullopt;
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
    return rule->second.apply(operands);
  });
}

Folded fold_concat(const onnx::NodeProto& node, const Arguments& arguments, const Shape& shape) {
  const std::size_t axis = from_start(integer_attribute(node, "axis", 0), std::ssize(shape));
  return generate(shape, [&](Index index) -> Element {
    for (const Value* part : arguments) {
      if (part == nullptr || axis >= std::min(index.size(), part->shape->size())) break;
      if (index[axis] < (*part->shape)[axis]) return element_at(*part, index);
      index[axis] -= (*part->shape)[axis];
    }
    return std::nullopt;
  });
}

Folded fold_gather(const Value& data, const Value& positions, const Shape& shape) {
  if (data.shape->size() != 1) return std::nullopt;
  return generate(shape, [&](const Index& index) -> Element {
    const Element position = element_at(positions, index);
    if (!position) return std::nullopt;
    return element_at(data, {from_start(to_integer(*position), data.shape->front())});
  });
}

Folded fold_slice(const onnx::NodeProto& node, const Arguments& arguments, const Shape& shape) {
  // Up to opset 9 these are attributes, and from then on inputs.
  const auto parameter = [&](std::string_view name, std::size_t input) {
    Shape values;
    if (const auto* found = attribute(node, name)) {
      values.assign(found->ints().begin(), found->ints().end());
    } else if (input < arguments.size() && arguments[input] != nullptr) {
      for (const double number : *arguments[input]->numbers) values.push_back(to_integer(number));
    }
    return values;
  };
  const Shape starts = parameter("starts", 1);
  const Shape axes = parameter("axes", 3);
  const Shape steps = parameter("steps", 4);
  const Value& data = *arguments[0];
  return generate(shape, [&](Index index) -> Element {
    for (std::size_t entry = 0; entry < starts.size(); ++entry) {
      const std::size_t axis =
          entry < axes.size() ? from_start(axes[entry], std::ssize(index)) : entry;
      if (axis >= std::min(index.size(), data.shape->size())) return std::nullopt;
      const std::int64_t length = (*data.shape)[axis];
      const std::int64_t step = entry < steps.size() ? steps[entry] : 1;
      const std::int64_t start = std::min(from_start(starts[entry], length), length - 1);
      index[axis] = to_integer(static_cast<double>(start) +
                               static_cast<double>(index[axis]) * static_cast<double>(step));
    }
    return element_at(data, index);
  });
}

Folded fold_transpose(const onnx::NodeProto& node, const Value& data, const Shape& shape) {
  const auto* permutation = attribute(node, "perm");
  return generate(shape, [&](const Index& index) -> Element {
    Index source(index.rbegin(), index.rend());
    if (permutation == nullptr) return element_at(data, source);
    if (permutation->ints_size() != std::ssize(index)) return std::nullopt;
    for (int axis = 0; axis < permutation->ints_size(); ++axis) {
      const auto from = static_cast<std::size_t>(permutation->ints(axis));
      if (from >= source.size()) return std::nullopt;
      source[from] = index[axis];
    }
    return element_at(data, source);
  });
}

Folded fold_exactly(const onnx::NodeProto& node, const Arguments& arguments, const Shape& shape) {
  const std::string& type = node.op_type();
  const Value& first = *arguments[0];
  if (is_among(type, "Shape Size")) return fold_shape(node, *first.shape);
  if (!std::ranges::all_of(arguments,
                           [](const Value* value) { return !value || value->numbers; })) {
    return std::nullopt;
  }
  if (is_among(type, "Identity Cast Reshape Flatten Squeeze Unsqueeze")) return first.numbers;
  if (type == "Concat") return fold_concat(node, arguments, shape);
  if (type == "Slice") return fold_slice(node, arguments, shape);
  if (type == "Transpose") return fold_transpose(node, first, shape);
  if (type == "Expand") {
    return generate(shape, [&](const Index& index) { return broadcast_at(first, index); });
  }
  if (type == "Gather" && arguments.size() == 2 && arguments[1] != nullptr) {
    return fold_gather(first, *arguments[1], shape);
  }
  if (type == "ReduceProd" && element_count(shape) == 1) {
    double product = 1;
    for (const double factor : *first.numbers) product *= factor;
    return Numbers{product};
  }
  if (type == "Range" && arguments.size() == 3 && arguments[2] != nullptr &&
      first.numbers->size() == 1 && arguments[2]->numbers->size() == 1) {
    return generate(shape, [&](const Index& index) -> std::optional<double> {
      if (index.size() != 1) return std::nullopt;
      return first.numbers->front() +
             static_cast<double>(index[0]) * arguments[2]->numbers->front();
    });
  }
  if (type == "ConstantOfShape") {
    const auto* filler = attribute(node, "value");
    const Folded one = filler != nullptr ? numbers_of(filler->t(), 1) : Numbers{0};
    if (!one || one->empty()) return std::nullopt;
    return Numbers(element_count(shape), one->front());
  }
  return fold_elementwise(type, arguments, shape);
}

}  // namespace

Folded fold(const onnx::NodeProto& node, const Arguments& arguments, const Value& output) {
  using Proto = onnx::TensorProto;
  constexpr int foldable[] = {Proto::INT64, Proto::INT32, Proto::BOOL, Proto::FLOAT, Proto::DOUBLE};
  if (!is_standard(node) || arguments.empty() || arguments[0] == nullptr || !output.shape ||
      element_count(*output.shape) > most_folded_elements ||
      std::ranges::count(foldable, output.type) == 0 ||
      !std::ranges::all_of(arguments, [](const Value* value) { return !value || value->shape; })) {
    return std::nullopt;
  }
  Folded numbers = fold_exactly(node, arguments, *output.shape);
  if (!numbers || numbers->size() != element_count(*output.shape)) return std::nullopt;
  for (double& number : *numbers) {
    if (output.type == Proto::BOOL) number = number != 0 ? 1 : 0;
    if (output.type == Proto::FLOAT) number = static_cast<float>(number);
    if (output.type == Proto::INT64 || output.type == Proto::INT32) number = std::trunc(number);
  }
  return numbers;
}

}  // namespace tensorheap::planner
