// Takes each call of one gRPC server through its steps: request, handler, reply and status.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <map>

#include "rpc/server.hpp"

namespace tensorheap::daemon {

inline constexpr int max_request_bytes = 2 << 20;

using MethodsByPath = std::map<std::string, Method>;

/// What the calls of one server have in common.
struct CallSource {
  const MethodsByPath& methods;
  /// Who is at the other end of each of its connections.
  state::Credentials caller;
  grpc::AsyncGenericService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  /// With the one that is waited for.
  std::size_t live_calls = 0;
};

/// Returns once the server has been shut down and its last call has ended.
void serve_calls(CallSource& source);

}  // namespace tensorheap::daemon
