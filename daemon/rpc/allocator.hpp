#pragma once

#include "rpc/server.hpp"
#include "service/service.hpp"

namespace tensorheap::daemon {

/// The methods of tensorheap.v1.Allocator, and the short cuts to three of them on fd.sock.
/// `service` is borrowed.
[[nodiscard]] std::vector<Method> allocator_methods(Service& service);

}  // namespace tensorheap::daemon
