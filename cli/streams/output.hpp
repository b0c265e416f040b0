#pragma once

#include <string>

#include "support/flows.hpp"

namespace tensorheap::cli {

[[nodiscard]] std::string flows_text(const Flows& flows);
[[nodiscard]] std::string flows_json(const Flows& flows);

}  // namespace tensorheap::cli
