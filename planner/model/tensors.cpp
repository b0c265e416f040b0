#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "model/graph.hpp"

namespace tensorheap::planner {

std::string describe(const ModelTensor& tensor) {
  if (tensor.name.empty() || tensor.name == tensor.id) return quote(tensor.id);
  return concat(quote(tensor.id), " (", quote(tensor.name), ')');
}

std::string list_tensors(const Model& model, const std::vector<std::size_t>& tensors) {
  constexpr std::size_t most_named = 3;
  std::vector<std::string> names;
  for (std::size_t index = 0; index < std::min(tensors.size(), most_named); ++index) {
    names.push_back(describe(model.tensors[tensors[index]]));
  }
  const std::size_t others = tensors.size() - names.size();
  return concat(tensors.size() == 1 ? "tensor " : "tensors ", join(names),
                others == 0 ? "" : concat(" and ", others, " more"));
}

Result<> set_layout(ModelTensor& tensor, Tensor description, std::size_t type_size,
                    std::vector<std::string>& warnings) {
  const std::size_t known_size = element_size(description.dtype);
  std::uint64_t size = known_size != 0 ? known_size : type_size;
  for (const std::uint64_t length : description.shape) size = saturating_multiply(size, length);
  if (size > max_buffer_size) {
    return fail(Code::too_large, "tensor ", describe(tensor), " is larger than ",
                human_size(max_buffer_size));
  }
  if (size == 0) tensor.kind = TensorKind::empty;
  if (known_size == 0 || description.shape.size() > max_rank) {
    tensor.layout = Blob{size};
  } else if (size == 0) {
    tensor.layout = std::move(description);
  } else if (auto completed = complete(description)) {
    tensor.layout = std::move(*completed);
  } else {
    if (tensor.kind != TensorKind::constant) {
      warnings.push_back(concat("the quantization of tensor ", describe(tensor),
                                " is left out: ", completed.error().message));
    }
    description.quantization = {};
    TH_ASSIGN(tensor.layout, complete(std::move(description)));
  }
  return {};
}

ModelRequests requests_of(const Model& model, const RequestOptions& options) {
  const auto& tensors = model.tensors;
  // The first tensor of each chain of replacements. Earlier births first, so that it is known.
  std::vector<std::size_t> by_birth;
  std::vector<std::size_t> chain_start(tensors.size());
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    chain_start[index] = index;
    if (tensors[index].kind == TensorKind::activation) by_birth.push_back(index);
  }
  std::ranges::sort(by_birth, {}, [&](std::size_t index) { return tensors[index].lower; });
  for (const std::size_t index : by_birth) {
    if (options.in_place && tensors[index].can_replace) {
      chain_start[index] = chain_start[*tensors[index].can_replace];
    }
  }

  ModelRequests result{.request_of = std::vector<std::optional<std::size_t>>(tensors.size())};
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const ModelTensor& tensor = tensors[index];
    if (tensor.kind != TensorKind::activation || chain_start[index] != index) continue;
    result.request_of[index] = result.requests.size();
    result.requests.push_back({tensor.id, tensor.lower, tensor.upper,
                               round_up(byte_size(tensor.layout), options.alignment),
                               options.alignment});
  }
  for (const std::size_t index : by_birth) {
    result.request_of[index] = result.request_of[chain_start[index]];
    Request& request = result.requests[*result.request_of[index]];
    request.upper = std::max(request.upper, tensors[index].upper);
  }
  return result;
}

}  // namespace tensorheap::planner
