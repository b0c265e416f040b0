// The serialised form of a request, and the rules that both sides hold it to.
#pragma once

#include "tensorheap/relocation.hpp"

namespace tensorheap::wire {

struct Description {
  std::vector<std::string> tokens;
  std::vector<ArgumentPlacement> inputs;
  std::vector<ArgumentPlacement> outputs;
  bool operator==(const Description&) const = default;
};

[[nodiscard]] std::string encode(const Description& description);
/// What it returns has passed check_arguments(), and uses every pool.
[[nodiscard]] Result<Description> decode(std::string_view bytes);

/// `input "image"`, or `output 2` for one without a name.
[[nodiscard]] std::string label(std::string_view direction, std::size_t index,
                                const std::string& name);

[[nodiscard]] Result<> check_count(std::size_t count);
/// What can be checked without the pools: names, tensors, and outputs that overlap.
[[nodiscard]] Result<> check_arguments(const std::vector<ArgumentPlacement>& inputs,
                                       const std::vector<ArgumentPlacement>& outputs);
/// That `placement` lies within `pool`.
[[nodiscard]] Result<> check_bounds(const std::string& label, const ArgumentPlacement& placement,
                                    const Buffer& pool);
/// For each pool, whether an output is in it.
[[nodiscard]] std::vector<bool> written_pools(const std::vector<ArgumentPlacement>& outputs,
                                              std::size_t pools);

}  // namespace tensorheap::wire
