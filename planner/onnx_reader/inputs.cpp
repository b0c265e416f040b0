#include "inputs.hpp"

#include <set>

#include "error/fail.hpp"

namespace tensorheap::planner {

Result<std::vector<Value>> bind_inputs(const onnx::GraphProto& graph, const Dimensions& dimensions,
                                       std::vector<std::string>& warnings) {
  std::set<std::string_view> constants;
  for (const auto& stored : graph.initializer()) constants.insert(stored.name());
  std::set<std::string> used;
  std::set<std::string> open;
  std::vector<Value> values;
  for (const auto& input : graph.input()) {
    onnx::TypeProto type = input.type();
    const int rank = type.tensor_type().shape().dim_size();
    for (int axis = 0; axis < rank && !constants.contains(input.name()); ++axis) {
      auto& dim = *type.mutable_tensor_type()->mutable_shape()->mutable_dim(axis);
      if (dim.has_dim_value() && dim.dim_value() >= 0) continue;
      const std::string by_position = concat(input.name(), ':', axis);
      const std::string name = dimensions.contains(by_position) || dim.dim_param().empty()
                                   ? by_position
                                   : dim.dim_param();
      const auto bound = dimensions.find(name);
      (bound == dimensions.end() ? open : used).insert(name);
      if (bound != dimensions.end()) dim.set_dim_value(bound->second);
    }
    values.push_back(value_of(type, {}));
  }
  if (!open.empty()) {
    std::string remedy;
    for (const std::string& name : open) remedy += concat(" --dim ", printable(name), "=N");
    return fail(Code::invalid_argument, "the model's inputs have dynamic sizes; give them with",
                remedy);
  }
  for (const auto& [name, length] : dimensions) {
    if (used.contains(name)) continue;
    warnings.push_back(concat("no input has a dynamic dimension named ", quote(name)));
  }
  return values;
}

}  // namespace tensorheap::planner
