// Health and reflection. gRPC's own implementations would take threads for each user's server and
// for each call, and its reflection lists only services from generated code.
#pragma once

#include "rpc/server.hpp"

namespace tensorheap::daemon {

[[nodiscard]] std::vector<Method> with_standard_methods(std::vector<Method> methods);

}  // namespace tensorheap::daemon
